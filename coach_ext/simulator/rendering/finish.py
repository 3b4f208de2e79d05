"""How the ground is surfaced and marked: as in the benchmarks' towns, or drawn at random."""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.roads.ground import PAVEMENT_WIDTH_M

#: Red, green and blue in grey levels.
_Colour = tuple[float, float, float]


class Finish(NamedTuple):
    """The look of the ground. A number without a unit is a share of the surface's brightness, unless it says otherwise.

    The defaults are those of the benchmarks.
    """

    asphalt: _Colour
    pavement: _Colour
    verge: _Colour
    #: The colour of the lines that a map calls yellow. Its red is also the grey level of the white ones.
    paint: _Colour = (226, 184, 60)

    line_half_width_m: float = 0.08
    #: Above 0, the dashed yellow line is double, and each part lies this far from the middle.
    line_offset_m: float = 0.0
    dash_m: float = 3.0
    dash_period_m: float = 6.0

    #: How far from the road's edge the pavement ends and the verge begins.
    verge_from_m: float = PAVEMENT_WIDTH_M + 0.2
    kerb_height_m: float = 0.13
    #: How bright the kerb's upright face and its top are, beside the pavement.
    kerb_face: float = 0.48
    kerb_top: float = 1.15
    #: How much darker the gutter is.
    gutter: float = 0.16
    #: How much darker tyres make the middle of the outer lane.
    polish: float = 0.1
    #: How much darker the joints between the pavement's slabs are.
    joints: float = 0.3
    #: The strengths of the coarse noise and of the fine noise.
    stains: float = 0.025
    grain: float = 0.05

    #: The share of light that wet ground mirrors between the puddles.
    sheen: float = 0.2
    #: How much darker wet ground is.
    soaking: float = 0.24
    #: How strong puddles are on the pavement, beside those on the road.
    pavement_puddles: float = 0.0

    #: Whether the fields below apply. They cost time.
    is_weathered: bool = False
    #: The opacity of a line along the road's edge.
    edge_line: float = 0.0
    #: The largest share of the paint that has worn off.
    wear: float = 0.0
    #: How much darker the asphalt's repairs and its cracks are.
    repairs: float = 0.0
    cracks: float = 0.0

    def packed(self) -> np.ndarray:
        """Return the finish as the kernels take it, which is an array of one FINISH."""
        return np.array([self], FINISH)


#: The fields of `Finish`, all in float32.
FINISH = np.dtype(
    [(name, "f4", 3) if kind == _Colour else (name, "f4") for name, kind in Finish.__annotations__.items()]
)


def _tinted(random: np.random.Generator, grey: float, most_tint: float) -> _Colour:
    """Draw a colour whose channels each differ from a grey level by at most the share `most_tint`."""
    red, green, blue = (grey * (1 + random.uniform(-most_tint, most_tint, 3))).tolist()
    return red, green, blue


def _sometimes(random: np.random.Generator, chance: float, low: float, high: float) -> float:
    """Draw a number that lies between `low` and `high` with this chance, and is 0 otherwise."""
    value = random.uniform(low, high)
    return value if random.random() < chance else 0.0


def _random_pavement(random: np.random.Generator, asphalt: _Colour, asphalt_grey: float) -> _Colour:
    # In CARLA's first towns, only the kerb's shadow tells the pavement from the road.
    is_like_road = random.random() < 0.55
    if is_like_road:
        red, green, blue = np.multiply(asphalt, random.uniform(0.85, 1.1))
        return red, green, blue
    return _tinted(random, asphalt_grey * random.uniform(0.7, 1.7), most_tint=0.1)


def _random_dash_share(random: np.random.Generator) -> float:
    """Draw the share of a dashed line that is painted. Some are solid."""
    is_solid = random.random() < 0.3
    return 1 if is_solid else random.uniform(0.25, 0.55)


def random_finish(random: np.random.Generator) -> Finish:
    """Draw a finish for domain randomisation."""
    asphalt_grey = random.uniform(65, 200)
    dash_period_m = random.uniform(4, 9)
    asphalt = _tinted(random, asphalt_grey, most_tint=0.05)
    pavement = _random_pavement(random, asphalt, asphalt_grey)
    white_grey = max(random.uniform(190, 255), 1.4 * asphalt_grey)  # It has to stand out from pale asphalt too.
    white = _tinted(random, white_grey, most_tint=0.03)
    yellow = (random.uniform(200, 255), random.uniform(170, 215), random.uniform(30, 130))
    return Finish(
        asphalt=asphalt,
        pavement=pavement,
        verge=_tinted(random, random.uniform(40, 130), most_tint=0.35),
        paint=yellow if random.random() < 0.65 else white,
        line_half_width_m=random.uniform(0.045, 0.1),
        line_offset_m=_sometimes(random, chance=0.25, low=0.1, high=0.17),
        dash_m=dash_period_m * _random_dash_share(random),
        dash_period_m=dash_period_m,
        verge_from_m=random.uniform(2.2, 5.0),
        kerb_height_m=random.uniform(0.03, 0.17),
        kerb_face=random.uniform(0.15, 0.95),
        kerb_top=random.uniform(0.8, 1.25),
        gutter=random.uniform(-0.08, 0.25),
        polish=random.uniform(-0.06, 0.12),
        joints=_sometimes(random, chance=0.6, low=0, high=0.45),
        stains=random.uniform(0, 0.07),
        grain=random.uniform(0.01, 0.09),
        sheen=random.uniform(0, 0.3),
        soaking=random.uniform(0.1, 0.7),
        pavement_puddles=random.uniform(0, 1.0),
        is_weathered=True,
        edge_line=_sometimes(random, chance=0.2, low=0.5, high=1),
        wear=_sometimes(random, chance=0.5, low=0, high=0.8),
        repairs=_sometimes(random, chance=0.5, low=-0.15, high=0.35),
        cracks=_sometimes(random, chance=0.4, low=0, high=0.6),
    )
