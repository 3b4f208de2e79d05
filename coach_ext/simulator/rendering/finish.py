"""How the ground is surfaced and marked: as in the benchmarks' towns, or drawn at random."""

from typing import NamedTuple

import numpy as np

from coach_ext.driving.roads.ground import PAVEMENT_WIDTH_M

Colour = tuple[float, float, float]


class Finish(NamedTuple):
    """Colours are RGB. What has no unit is a share of the surface's brightness. The defaults are the benchmarks'."""

    asphalt: Colour
    pavement: Colour
    verge: Colour
    paint: Colour = (226, 184, 60)
    line_half_width_m: float = 0.08
    #: Above 0, the line is double, and each part lies this far from the middle.
    line_offset_m: float = 0.0
    dash_m: float = 3.0
    dash_period_m: float = 6.0
    verge_from_m: float = PAVEMENT_WIDTH_M + 0.2
    kerb_height_m: float = 0.13
    kerb_face: float = 0.48
    kerb_top: float = 1.15
    gutter: float = 0.16
    polish: float = 0.1
    joints: float = 0.3
    stains: float = 0.025
    grain: float = 0.05
    #: When it is wet: how much it mirrors between the puddles, how much darker it is, and if they cover the pavement.
    sheen: float = 0.2
    soaking: float = 0.24
    pavement_puddles: float = 0.0
    #: Whether the rest apply. They cost time.
    is_weathered: bool = False
    edge_line: float = 0.0
    wear: float = 0.0
    repairs: float = 0.0
    cracks: float = 0.0

    def packed(self) -> np.ndarray:
        """One FINISH, as the kernels take it."""
        return np.array([self], FINISH)


FINISH = np.dtype(
    [(name, "f4", 3) if kind == Colour else (name, "f4") for name, kind in Finish.__annotations__.items()]
)


def random_finish(random: np.random.Generator) -> Finish:
    uniform = random.uniform

    def tinted(level: float, tint: float) -> Colour:
        red, green, blue = (level * (1 + uniform(-tint, tint, 3))).tolist()
        return red, green, blue

    def sometimes(chance: float, low: float, high: float) -> float:
        return uniform(low, high) * (random.random() < chance)

    level, period_m = uniform(65, 200), uniform(4, 9)
    asphalt = tinted(level, 0.05)
    # In CARLA's first towns, only the kerb's shadow tells the pavement from the road.
    is_plain = random.random() < 0.55
    red, green, blue = np.multiply(asphalt, uniform(0.85, 1.1)) if is_plain else tinted(level * uniform(0.7, 1.7), 0.1)
    white, yellow = (
        tinted(max(uniform(190, 255), 1.4 * level), 0.03),
        (uniform(200, 255), uniform(170, 215), uniform(30, 130)),
    )
    return Finish(
        asphalt, (red, green, blue), tinted(uniform(40, 130), 0.35), yellow if random.random() < 0.65 else white,
        line_half_width_m=uniform(0.045, 0.1), line_offset_m=sometimes(0.25, 0.1, 0.17),
        dash_m=period_m * (1 if random.random() < 0.3 else uniform(0.25, 0.55)), dash_period_m=period_m,
        verge_from_m=uniform(2.2, 5.0), kerb_height_m=uniform(0.03, 0.17), kerb_face=uniform(0.15, 0.95),
        kerb_top=uniform(0.8, 1.25), gutter=uniform(-0.08, 0.25), polish=uniform(-0.06, 0.12),
        joints=sometimes(0.6, 0, 0.45), stains=uniform(0, 0.07), grain=uniform(0.01, 0.09),
        sheen=uniform(0, 0.3), soaking=uniform(0.1, 0.7), pavement_puddles=uniform(0, 1.0), is_weathered=True,
        edge_line=sometimes(0.2, 0.5, 1), wear=sometimes(0.5, 0, 0.8), repairs=sometimes(0.5, -0.15, 0.35),
        cracks=sometimes(0.4, 0, 0.6),
    )  # fmt: skip
