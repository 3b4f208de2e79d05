"""How each town looks, and the random looks of recordings."""

import math
from dataclasses import dataclass, replace

import numpy as np

from coach_ext.driving.roads.town import Town

#: How many kinds of house, tree and walker a style has.
LOOKS = 6


@dataclass(frozen=True)
class Style:
    """What sets one town's look apart from another's. Colours are RGB."""

    storeys: tuple[int, int]
    setback_m: tuple[float, float]
    built_share: float
    tree_share: float
    asphalt: tuple[int, int, int]
    pavement: tuple[int, int, int]
    verge: tuple[int, int, int]
    facades: tuple[tuple[int, int, int], ...]
    fence: tuple[int, int, int]
    wall: tuple[int, int, int]
    #: Above 0, it has the wide variety, whose textures are drawn from this seed.
    seed: int = 0
    #: A signal's housing: its lower edge, its height and its width.
    signal_m: tuple[float, float, float] = (2.0, 1.2, 0.56)
    #: How much nearer to the waiting car a light's pole stands than the map says.
    pole_shift_m: float = 0.0
    #: The angle by which the sun is turned from its usual direction.
    sun_turn: float = 0.0
    #: The chance of clutter in every 3 m of pavement.
    clutter_share: float = 0.0
    #: Whether a bar is painted where cars stop for a light or a sign.
    has_stop_lines: bool = True


_SUBURB = Style(
    storeys=(1, 4),
    setback_m=(1.5, 7),
    built_share=0.55,
    tree_share=0.45,
    asphalt=(112, 110, 116),
    pavement=(158, 152, 148),
    verge=(84, 104, 58),
    facades=((150, 148, 144), (200, 188, 160), (140, 92, 72), (214, 212, 204), (120, 132, 146), (176, 128, 104)),
    fence=(150, 150, 152),
    wall=(160, 140, 120),
)
_OLD_TOWN = Style(
    storeys=(2, 6),
    setback_m=(0.6, 3),
    built_share=0.72,
    tree_share=0.6,
    asphalt=(134, 133, 134),
    pavement=(160, 160, 164),
    verge=(104, 106, 70),
    facades=((206, 96, 92), (226, 210, 186), (156, 78, 74), (190, 190, 188), (204, 160, 110), (112, 96, 90)),
    fence=(70, 58, 52),
    wall=(110, 76, 66),
)
_STYLES = {
    "Town01": replace(_SUBURB, has_stop_lines=False),
    "Town02": replace(_OLD_TOWN, has_stop_lines=False),
    # A city centre.
    "Town03": replace(
        _OLD_TOWN, storeys=(3, 10), setback_m=(1, 6), tree_share=0.4, asphalt=(104, 104, 108), verge=(92, 112, 64),
        facades=((196, 190, 176), (132, 140, 150), (168, 120, 96), (220, 218, 212), (96, 104, 116), (186, 164, 130)),
    ),
    # A village among woods, inside a highway.
    "Town04": replace(
        _SUBURB, storeys=(1, 2), setback_m=(4, 12), built_share=0.14, tree_share=0.8, asphalt=(122, 120, 118),
        verge=(74, 98, 52), fence=(170, 172, 176), wall=(150, 148, 142),
    ),
    # A grid of offices and warehouses.
    "Town05": replace(
        _SUBURB, storeys=(2, 8), setback_m=(2, 9), built_share=0.62, asphalt=(96, 98, 104), pavement=(170, 166, 158),
        facades=((110, 130, 150), (206, 200, 186), (150, 96, 80), (176, 180, 184), (84, 92, 104), (198, 172, 132)),
    ),
    # Long highways past low houses.
    "Town06": replace(
        _SUBURB, storeys=(1, 2), setback_m=(6, 14), built_share=0.25, tree_share=0.55, asphalt=(128, 126, 124),
        pavement=(146, 140, 124), verge=(104, 124, 62), fence=(214, 212, 204),
    ),
    # Farmland, with barns.
    "Town07": replace(
        _SUBURB, storeys=(1, 2), setback_m=(4, 12), built_share=0.12, tree_share=0.4, asphalt=(118, 112, 106),
        pavement=(140, 122, 92), verge=(142, 134, 66), fence=(116, 88, 60), wall=(134, 126, 110),
        facades=((150, 52, 42), (214, 208, 192), (122, 92, 66), (168, 62, 50), (140, 142, 138), (188, 170, 132)),
    ),
    # Downtown, with towers.
    "Town10HD": replace(
        _OLD_TOWN, storeys=(4, 14), built_share=0.9, asphalt=(118, 114, 110), pavement=(182, 172, 160),
        facades=((188, 168, 140), (144, 88, 70), (206, 202, 194), (92, 112, 132), (170, 140, 110), (124, 122, 124)),
    ),
}  # fmt: skip


def style_of(town: Town, variant: int = 0) -> Style:
    """Variant 0 is the town's own. The others are drawn at random, for recordings."""
    own = _STYLES.get(town.name, _SUBURB)
    if not variant:
        return own
    random = np.random.default_rng(variant)

    def colour(level: float, tint: float) -> tuple[int, int, int]:
        red, green, blue = np.clip(level + random.uniform(-tint, tint, 3), 0, 255).astype(int).tolist()
        return red, green, blue

    road = random.uniform(85, 150)
    return Style(
        storeys=(int(random.integers(1, 3)), int(random.integers(3, 8))),
        setback_m=(0.5, random.uniform(2, 8)),
        built_share=random.uniform(0.3, 0.9),
        tree_share=random.uniform(0.2, 0.7),
        asphalt=colour(road, 5),
        pavement=colour(road + random.uniform(10, 55), 8),
        verge=colour(random.uniform(60, 130), 30),
        facades=tuple(colour(random.uniform(80, 220), 50) for _ in range(LOOKS)),
        fence=colour(random.uniform(40, 180), 15),
        wall=colour(random.uniform(70, 190), 25),
        has_stop_lines=own.has_stop_lines,
    )


def randomised_style(town: Town, variant: int) -> Style:
    """With darker and duller houses, clutter, and signals that are higher and smaller, as CARLA's are."""
    style, random = style_of(town, variant + 1), np.random.default_rng([variant, 1])
    colours, dullness, light = np.array(style.facades), random.uniform(0, 0.9, (LOOKS, 1)), random.uniform(0.35, 1.15)
    facades = ((colours + dullness * (colours.mean(axis=1, keepdims=True) - colours)) * light).clip(0, 255).astype(int)
    size, lowest_m = random.uniform(0.65, 1.1), random.uniform(2.0, 2.9)
    # Real cars wait as near to a lamp as they can still see it from.
    most_shift_m = min(10.8 - 2 * (lowest_m + 0.94 * size), 4.5)
    return replace(
        style, facades=tuple(map(tuple, facades.tolist())), seed=variant + 1, built_share=random.uniform(0.1, 0.9),
        signal_m=(lowest_m, 1.2 * size, 0.56 * size), sun_turn=random.uniform(0, math.tau),
        clutter_share=random.uniform(0.03, 0.35), pole_shift_m=most_shift_m * min(random.uniform(0, 1.3), 1),
    )  # fmt: skip
