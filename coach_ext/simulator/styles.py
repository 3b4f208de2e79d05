"""How each town looks, and the random styles that recordings give it."""

import colorsys
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from coach_ext.core.streams import Stream
from coach_ext.driving.roads.town import Town

#: How many kinds of house, tree and walker a style has. A "look" is the index of one of them.
LOOKS = 6
#: Red, green and blue, each from 0 to 255.
Rgb = tuple[int, int, int]

#: The top lamp of a traffic light of the usual size is this far above the bottom of its housing.
_TOP_LAMP_M = 0.94
#: The room for shifting a pole towards a waiting car. Each metre of its top lamp's height takes some of that away.
_SHIFT_ROOM_M = 10.8
_ROOM_LOST_PER_HEIGHT = 2
_MOST_POLE_SHIFT_M = 4.5
#: So many of a random style's looks have a strong colour. Without them, a network takes any red patch for a lamp.
_PAINTED_LOOKS = 2


class StyleStream(Stream):
    """What draws from the seed of a randomised style."""

    STYLE = 1
    TEXTURES = 2
    SIGNALS = 3


class Housing(NamedTuple):
    """The box that holds the lamps of a traffic light at the roadside."""

    #: The height of its lower edge above the ground.
    bottom_m: float
    height_m: float
    width_m: float


_USUAL_HOUSING = Housing(bottom_m=2.0, height_m=1.2, width_m=0.56)


@dataclass(frozen=True)
class Style:
    """What sets one town's look apart from another's."""

    #: The fewest and the most storeys of a building.
    storeys: tuple[int, int]
    #: The least and the greatest distance from the pavement to a building.
    setback_m: tuple[float, float]
    #: The chance that a plot gets a building, if one fits.
    built_share: float
    #: The chance of a tree in every 4 m of a plot without a building.
    tree_share: float
    asphalt: Rgb
    pavement: Rgb
    verge: Rgb
    #: The colour of the buildings of each look.
    facades: tuple[Rgb, ...]
    fence: Rgb
    wall: Rgb
    #: Domain randomisation draws textures and road paint from this seed. It is 0 in a style without that.
    seed: int = 0
    housing: Housing = _USUAL_HOUSING
    #: How much nearer to the waiting car a light's pole stands than the map says.
    pole_shift_m: float = 0.0
    #: The angle, in radians, by which the sun is turned from its usual direction.
    sun_turn: float = 0.0
    #: The chance of clutter in every 3 m of pavement.
    clutter_share: float = 0.0
    #: Whether a bar is painted where cars stop for a light or a sign.
    has_stop_lines: bool = True

    @property
    def is_randomised(self) -> bool:
        """Whether the style is one of domain randomisation."""
        return self.seed != 0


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
_CITY_CENTRE = replace(
    _OLD_TOWN,
    storeys=(3, 10),
    setback_m=(1, 6),
    tree_share=0.4,
    asphalt=(104, 104, 108),
    verge=(92, 112, 64),
    facades=((196, 190, 176), (132, 140, 150), (168, 120, 96), (220, 218, 212), (96, 104, 116), (186, 164, 130)),
)
_VILLAGE_IN_WOODS = replace(
    _SUBURB,
    storeys=(1, 2),
    setback_m=(4, 12),
    built_share=0.14,
    tree_share=0.8,
    asphalt=(122, 120, 118),
    verge=(74, 98, 52),
    fence=(170, 172, 176),
    wall=(150, 148, 142),
)
_OFFICES_AND_WAREHOUSES = replace(
    _SUBURB,
    storeys=(2, 8),
    setback_m=(2, 9),
    built_share=0.62,
    asphalt=(96, 98, 104),
    pavement=(170, 166, 158),
    facades=((110, 130, 150), (206, 200, 186), (150, 96, 80), (176, 180, 184), (84, 92, 104), (198, 172, 132)),
)
_LOW_HOUSES_BY_HIGHWAYS = replace(
    _SUBURB,
    storeys=(1, 2),
    setback_m=(6, 14),
    built_share=0.25,
    tree_share=0.55,
    asphalt=(128, 126, 124),
    pavement=(146, 140, 124),
    verge=(104, 124, 62),
    fence=(214, 212, 204),
)
_FARMLAND = replace(
    _SUBURB,
    storeys=(1, 2),
    setback_m=(4, 12),
    built_share=0.12,
    tree_share=0.4,
    asphalt=(118, 112, 106),
    pavement=(140, 122, 92),
    verge=(142, 134, 66),
    facades=((150, 52, 42), (214, 208, 192), (122, 92, 66), (168, 62, 50), (140, 142, 138), (188, 170, 132)),
    fence=(116, 88, 60),
    wall=(134, 126, 110),
)
_DOWNTOWN = replace(
    _OLD_TOWN,
    storeys=(4, 14),
    built_share=0.9,
    asphalt=(118, 114, 110),
    pavement=(182, 172, 160),
    facades=((188, 168, 140), (144, 88, 70), (206, 202, 194), (92, 112, 132), (170, 140, 110), (124, 122, 124)),
)
_STYLES = {
    "Town01": replace(_SUBURB, has_stop_lines=False),
    "Town02": replace(_OLD_TOWN, has_stop_lines=False),
    "Town03": _CITY_CENTRE,
    "Town04": _VILLAGE_IN_WOODS,
    "Town05": _OFFICES_AND_WAREHOUSES,
    "Town06": _LOW_HOUSES_BY_HIGHWAYS,
    "Town07": _FARMLAND,
    "Town10HD": _DOWNTOWN,
    "Town11": _FARMLAND,
    "Town12": _SUBURB,
    "Town13": _OFFICES_AND_WAREHOUSES,
    "Town15": _CITY_CENTRE,
}


def _paint(random: np.random.Generator) -> Rgb:
    """Draw a strong colour. Most lie between red and yellow, as those of bricks do, and of lamps that halt a car."""
    hue = random.uniform(-0.04, 0.14) if random.random() < 0.7 else random.random()
    channels = colorsys.hsv_to_rgb(hue % 1, random.uniform(0.4, 0.9), random.uniform(130, 255))
    red, green, blue = map(int, channels)
    return red, green, blue


def style_of(town: Town, layout: int = 0) -> Style:
    """Return the style of a layout of a town. Layout 0 has the town's own, and the others have random ones."""
    own_style = _STYLES.get(town.name, _SUBURB)
    if layout == 0:
        return own_style
    random = np.random.default_rng(layout)

    def tinted(grey: float, most_tint: float) -> Rgb:
        channels = np.clip(grey + random.uniform(-most_tint, most_tint, 3), 0, 255)
        red, green, blue = channels.astype(int).tolist()
        return red, green, blue

    facades = [tinted(random.uniform(80, 220), most_tint=50) for _ in range(LOOKS)]
    for look in random.choice(LOOKS, _PAINTED_LOOKS, replace=False):
        facades[look] = _paint(random)
    asphalt_grey = random.uniform(85, 150)
    return Style(
        storeys=(int(random.integers(1, 3)), int(random.integers(3, 8))),
        setback_m=(0.5, random.uniform(2, 8)),
        built_share=random.uniform(0.3, 0.9),
        tree_share=random.uniform(0.2, 0.7),
        asphalt=tinted(asphalt_grey, most_tint=5),
        pavement=tinted(asphalt_grey + random.uniform(10, 55), most_tint=8),
        verge=tinted(random.uniform(60, 130), most_tint=30),
        facades=tuple(facades),
        fence=tinted(random.uniform(40, 180), most_tint=15),
        wall=tinted(random.uniform(70, 190), most_tint=25),
        has_stop_lines=own_style.has_stop_lines,
    )


def _dulled(facades: tuple[Rgb, ...], random: np.random.Generator) -> tuple[Rgb, ...]:
    """Return the colours, each faded towards its grey by a random share, and all at one random brightness."""
    dullness = random.uniform(0, 0.9, (LOOKS, 1))
    brightness = random.uniform(0.35, 1.15)
    colours = np.array(facades)
    greys = colours.mean(axis=1, keepdims=True)
    dulled = (colours + dullness * (greys - colours)) * brightness
    return tuple(map(tuple, dulled.clip(0, 255).astype(int).tolist()))


def randomised_style(town: Town, layout: int) -> Style:
    """Return the style of a layout under domain randomisation.

    Like CARLA's towns, it has darker and duller houses, clutter, and traffic lights that are higher and smaller.
    """
    seed = layout + 1
    style = style_of(town, seed)
    random = StyleStream.STYLE.of(layout)
    facades = _dulled(style.facades, random)
    housing_scale = random.uniform(0.65, 1.1)
    housing = Housing(
        bottom_m=random.uniform(2.0, 2.9),
        height_m=_USUAL_HOUSING.height_m * housing_scale,
        width_m=_USUAL_HOUSING.width_m * housing_scale,
    )
    # Real cars wait as near to a lamp as they can still see it from.
    top_lamp_m = housing.bottom_m + _TOP_LAMP_M * housing_scale
    most_shift_m = min(_SHIFT_ROOM_M - _ROOM_LOST_PER_HEIGHT * top_lamp_m, _MOST_POLE_SHIFT_M)
    return replace(
        style,
        facades=facades,
        seed=seed,
        housing=housing,
        built_share=random.uniform(0.1, 0.9),
        sun_turn=random.uniform(0, math.tau),
        clutter_share=random.uniform(0.03, 0.35),
        pole_shift_m=most_shift_m * min(random.uniform(0, 1.3), 1),
    )
