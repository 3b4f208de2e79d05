"""The third part of the atlas: the props that scenarios put on and beside the road. Each is a box, or a cross.

The numbers are places on a `Sheet`, and colours.
"""

from collections.abc import Iterator

from coach_ext.simulator.rendering.sheets import HOLE, Colour, Sheet, shade

_ORANGE = (236, 96, 24)
_WHITE = (232, 232, 226)
_STEEL = (90, 92, 98)


def _open_top() -> Sheet:
    return Sheet(_STEEL, alpha=HOLE)


def _cone() -> tuple[Sheet, Sheet]:
    side = Sheet(_ORANGE, alpha=HOLE)
    side.polygon([(0.42, 0), (0.58, 0), (0.85, 1), (0.15, 1)], _ORANGE)
    side.polygon([(0.34, 0.3), (0.66, 0.3), (0.72, 0.52), (0.28, 0.52)], _WHITE)
    side.box(0, 0.92, 1, 1, shade(_ORANGE, 0.5))
    return side, _open_top()


def _barrier() -> tuple[Sheet, Sheet]:
    side = Sheet(_STEEL, alpha=HOLE)
    for leg_x in (0.04, 0.88):
        side.box(leg_x, 0, leg_x + 0.08, 1, _STEEL)
    for top in (0.05, 0.45):
        side.box(0, top, 1, top + 0.25, _WHITE)
        for left in (0.0, 0.4, 0.8):
            side.box(left, top, left + 0.2, top + 0.25, _ORANGE)
    return side, _open_top()


def _warning() -> tuple[Sheet, Sheet]:
    side = Sheet(_ORANGE, alpha=HOLE)
    side.box(0.45, 0.5, 0.55, 1, _STEEL)
    side.box(0.05, 0.85, 0.95, 1, _STEEL)
    side.polygon([(0.5, 0), (1, 0.33), (0.5, 0.66), (0, 0.33)], _ORANGE)
    side.box(0.46, 0.14, 0.54, 0.42, (30, 30, 30))
    side.oval(0.5, 0.5, 0.05, 0.035, (30, 30, 30))
    return side, _open_top()


def _with_panel(colour: Colour, panel: Colour) -> tuple[Sheet, Sheet]:
    side = Sheet(colour)
    side.box(0.12, 0.12, 0.88, 0.6, panel)
    return side, Sheet(shade(colour, 0.7))


def _debris() -> tuple[Sheet, Sheet]:
    top = Sheet((84, 66, 46), alpha=HOLE)
    for x, y, radius in ((0.35, 0.4, 0.3), (0.65, 0.6, 0.28), (0.7, 0.25, 0.15), (0.25, 0.8, 0.12)):
        top.oval(x, y, radius, radius, (84, 66, 46))
    return _open_top(), top


_PAINTERS = {
    "cone": _cone,
    "warning": _warning,
    "barrier": _barrier,
    "door": lambda: _with_panel((44, 44, 50), (60, 80, 100)),
    "vending machine": lambda: _with_panel((190, 36, 40), _WHITE),
    "poster": lambda: _with_panel(_STEEL, (120, 170, 210)),
    "container": lambda: _with_panel((40, 84, 60), (32, 66, 48)),
    "straw": lambda: _with_panel((190, 160, 84), (172, 142, 70)),
    "debris": _debris,
}
PROP_NAMES = tuple(_PAINTERS)
#: So many of the first are drawn as two faces that cross in their middle, since they taper.
CROSSED_PROPS = 2


def prop_sheets() -> Iterator[Sheet]:
    """Yield the side and then the top of each of PROP_NAMES."""
    for paint in _PAINTERS.values():
        yield from paint()
