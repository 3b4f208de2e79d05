"""The simulator's software renderer, which makes colour, depth and segmentation pictures of its worlds.

It may import `driving` and the packages below that, and of the simulator only `state`, `scenery`, `signals` and
`styles`. Start with `renderer.py`, which the rest of the simulator calls, and go on to `frame.py`.

All that stands above the ground is made of faces, which are textured parallelograms. A frame takes two passes:

1. `raster` finds the nearest face at each sample. The faces come from `static_faces` and `actors`.
2. `colour` or `ground_truth` goes through the rows of pixels. Where no face shows, there is the sky, or the flat
   ground, which `strip` reads from the town's maps and `paving` colours.

Both passes are compiled by Numba, and use the types of `simd` to work on a group of neighbouring pixels at a time.
What they look up is painted beforehand, by `atlas`, `sky`, `shadows` and `grain`. It is too much for a core's own
cache, and a read from memory takes as long as shading a group, so most is asked for a row before it is needed. What may
change from one frame to the next is in `appearance`.
"""
