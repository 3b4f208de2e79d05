"""Small OpenDRIVE maps."""

import math


def _lane(number, links="", mark=""):
    painted = f'<roadMark sOffset="0" type="{mark}" color="white" width="0.15"/>' if mark else ""
    width = '<width sOffset="0" a="3.5" b="0" c="0" d="0"/>'
    return f'<lane id="{number}" type="driving" level="false"><link>{links}</link>{width}{painted}</lane>'


def _road(number, x, length, link, lanes=1, junction=-1, shape="<line/>", inside="", linked=False, mark=""):
    def side(numbers):
        return "".join(_lane(n, f'<predecessor id="{n}"/><successor id="{n}"/>' * linked, mark) for n in numbers)

    return (
        f'<road name="" length="{length}" id="{number}" junction="{junction}"><link>{link}</link>{inside}'
        f'<planView><geometry s="0" x="{x}" y="0" hdg="0" length="{length}">{shape}</geometry></planView>'
        f'<lanes><laneSection s="0"><left>{side([1])}</left><center><lane id="0" type="none" level="false"/></center>'
        f"<right>{side(range(-1, -lanes - 1, -1))}</right></laneSection></lanes></road>"
    )


def _between(first, second):
    return (
        f'<predecessor elementType="road" elementId="{first}" contactPoint="end"/>'
        f'<successor elementType="road" elementId="{second}" contactPoint="start"/>'
    )


def _write(path, body):
    path.write_text(f'<?xml version="1.0"?><OpenDRIVE><header revMajor="1" revMinor="4"/>{body}</OpenDRIVE>')
    return str(path)


def signal(lane, kind="1000001", s=0, right_m=None, height_m=0):
    right_m = 3.5 * lane - 1.75 if right_m is None else right_m
    return (
        f'<signal id="{lane}" name="" s="{s}" t="{-right_m}" zOffset="{height_m}" dynamic="yes" orientation="+" '
        f'country="OpenDRIVE" type="{kind}" subtype="-1" height="1" width="0.5">'
        f'<validity fromLane="{-lane}" toLane="{-lane}"/></signal>'
    )


def straight(path, lanes=1, signals=(), mark="", limit_kmh=None):
    """Along x, with a junction from 100 to 120 m. The middle of lane n is at y = 3.5 n - 1.75."""
    limit = f'<type s="0" type="town"><speed max="{limit_kmh}" unit="km/h"/></type>' * bool(limit_kmh)
    links = "".join(f'<laneLink from="{-n}" to="{-n}"/>' for n in range(1, lanes + 1))
    street = {"lanes": lanes, "mark": mark, "inside": limit}
    return _write(
        path,
        _road(1, 0, 100, '<successor elementType="junction" elementId="9"/>', **street)
        + _road(3, 100, 20, _between(1, 2), lanes, 9, inside=f"<signals>{''.join(signals)}</signals>", linked=True)
        + _road(2, 120, 100, '<predecessor elementType="junction" elementId="9"/>', **street)
        + f'<junction id="9"><connection id="0" incomingRoad="1" connectingRoad="3" contactPoint="start">{links}'
        '</connection><connection id="1" incomingRoad="2" connectingRoad="3" contactPoint="end">'
        '<laneLink from="1" to="1"/></connection></junction>',
    )


def ring(path):
    """Of radius 50 m, round (0, -50)."""
    return _write(path, _road(1, 0, 100 * math.pi, _between(1, 1), shape='<arc curvature="0.02"/>', linked=True))
