"""Small OpenDRIVE maps. Each function that takes a path writes one there, and returns the path as text."""

import math

TRAFFIC_LIGHT_TYPE = "1000001"
STOP_SIGN_TYPE = "206"
LANE_WIDTH_M = 3.5
RING_RADIUS_M = 50

#: The ids in the straight map.
_FIRST_STREET = 1
_SECOND_STREET = 2
_WAY_THROUGH = 3
_JUNCTION = 9


def middle_of_lane_m(lane):
    """Return how far to the right of the centre line a lane's middle is. The innermost lane is 1."""
    return LANE_WIDTH_M * (lane - 0.5)


def signal(lane, kind=TRAFFIC_LIGHT_TYPE, s=0, right_m=None, height_m=0):
    """Return a signal for one lane of `straight`, `s` metres into the junction. By default it stands on that lane."""
    if right_m is None:
        right_m = middle_of_lane_m(lane)
    return (
        f'<signal id="{lane}" name="" s="{s}" t="{-right_m}" zOffset="{height_m}" dynamic="yes" orientation="+" '
        f'country="OpenDRIVE" type="{kind}" subtype="-1" height="1" width="0.5">'
        f'<validity fromLane="{-lane}" toLane="{-lane}"/></signal>'
    )


def speed_sign(name, s):
    """Return a sign for the eastward lanes of a `long_road`. CARLA's maps have them as objects such as "Speed_60"."""
    return f'<object id="{s}" name="{name}" s="{s}" t="-6" zOffset="0" hdg="0" orientation="-" type="-1"/>'


def long_road(path, length_m, objects=(), shape="<line/>", slope=0.0):
    """Write one road along x, with a lane each way. It rises by `slope` metres in each metre."""
    profile = f'<elevationProfile><elevation s="0" a="0" b="{slope}" c="0" d="0"/></elevationProfile>'
    inside = f"{profile}<objects>{''.join(objects)}</objects>"
    return _write(path, _road(1, x=0, length_m=length_m, link="", shape=shape, inside=inside))


def straight(path, lanes=1, signals=(), mark="", limit_kmh=None):
    """Write a road along x, 220 m long, with a junction from 100 to 120 m. It has `lanes` lanes east, and one west."""
    limit = ""
    if limit_kmh:
        limit = f'<type s="0" type="town"><speed max="{limit_kmh}" unit="km/h"/></type>'
    street = {"length_m": 100, "lanes": lanes, "mark": mark, "inside": limit}
    to_junction = f'<successor elementType="junction" elementId="{_JUNCTION}"/>'
    from_junction = f'<predecessor elementType="junction" elementId="{_JUNCTION}"/>'
    first_street = _road(_FIRST_STREET, x=0, link=to_junction, **street)
    way_through = _road(
        _WAY_THROUGH,
        x=100,
        length_m=20,
        link=_between(_FIRST_STREET, _SECOND_STREET),
        lanes=lanes,
        junction=_JUNCTION,
        inside=f"<signals>{''.join(signals)}</signals>",
        links_lanes=True,
    )
    second_street = _road(_SECOND_STREET, x=120, link=from_junction, **street)
    return _write(path, first_street + way_through + second_street + _junction(lanes))


def ring(path):
    """Write a road that leads into itself: a circle of RING_RADIUS_M round (0, -RING_RADIUS_M)."""
    arc = f'<arc curvature="{1 / RING_RADIUS_M}"/>'
    road = _road(1, x=0, length_m=2 * math.pi * RING_RADIUS_M, link=_between(1, 1), shape=arc, links_lanes=True)
    return _write(path, road)


def _lane(number, mark, is_linked):
    links = f'<predecessor id="{number}"/><successor id="{number}"/>' if is_linked else ""
    width = f'<width sOffset="0" a="{LANE_WIDTH_M}" b="0" c="0" d="0"/>'
    painted = f'<roadMark sOffset="0" type="{mark}" color="white" width="0.15"/>' if mark else ""
    return f'<lane id="{number}" type="driving" level="false"><link>{links}</link>{width}{painted}</lane>'


def _road(number, *, x, length_m, link, lanes=1, junction=-1, shape="<line/>", inside="", links_lanes=False, mark=""):
    """Return a road that starts eastwards from (x, 0), with one lane on its left and `lanes` on its right."""
    left = _lane(1, mark, links_lanes)
    right = "".join(_lane(-lane, mark, links_lanes) for lane in range(1, lanes + 1))
    return (
        f'<road name="" length="{length_m}" id="{number}" junction="{junction}"><link>{link}</link>{inside}'
        f'<planView><geometry s="0" x="{x}" y="0" hdg="0" length="{length_m}">{shape}</geometry></planView>'
        f'<lanes><laneSection s="0"><left>{left}</left><center><lane id="0" type="none" level="false"/></center>'
        f"<right>{right}</right></laneSection></lanes></road>"
    )


def _between(first, second):
    """Return the links of a road that leads from the end of one road to the start of another."""
    return (
        f'<predecessor elementType="road" elementId="{first}" contactPoint="end"/>'
        f'<successor elementType="road" elementId="{second}" contactPoint="start"/>'
    )


def _junction(lanes):
    """Return the junction of the straight map, which joins each lane to the same one beyond."""
    eastwards = "".join(f'<laneLink from="{-lane}" to="{-lane}"/>' for lane in range(1, lanes + 1))
    westwards = '<laneLink from="1" to="1"/>'
    return (
        f'<junction id="{_JUNCTION}">'
        f'<connection id="0" incomingRoad="{_FIRST_STREET}" connectingRoad="{_WAY_THROUGH}" contactPoint="start">'
        f"{eastwards}</connection>"
        f'<connection id="1" incomingRoad="{_SECOND_STREET}" connectingRoad="{_WAY_THROUGH}" contactPoint="end">'
        f"{westwards}</connection>"
        "</junction>"
    )


def _write(path, body):
    path.write_text(f'<?xml version="1.0"?><OpenDRIVE><header revMajor="1" revMinor="4"/>{body}</OpenDRIVE>')
    return str(path)
