"""The simulator's software renderer, which makes colour, depth and segmentation pictures of its worlds.

It may import `driving` and the packages below that, and of the simulator only `state`, `scenery`, `signals` and
`styles`. Start with `renderer.py`, which the rest of the simulator calls, and go on to `frame.py`.

All that stands above the ground is made of faces, which are textured parallelograms. A frame takes two passes:

1. `raster` finds the nearest face at each sample. The faces come from `static_faces` and `actors`.
2. `colour` or `ground_truth` goes through the rows of pixels. Where no face shows, there is the sky, or the flat
   ground, which `strip` reads from the town's maps and `paving` colours.

Both passes are compiled by Numba, and work on eight pixels at a time with the types of `simd`. What they look up is
painted beforehand, by `atlas`, `sky`, `shadows` and `grain`. What may change from one frame to the next is
in `appearance`.
"""
