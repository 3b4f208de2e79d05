"""The label that stands beside every score: its simulator, and then whatever gave the driver an advantage.

Every table and file shows the label, so none can leave an advantage out.
"""

PRIVILEGED = "privileged driver"
_SEPARATOR = "; "


def score_label(simulator: str, *, is_privileged: bool, remark: str | None = None) -> str:
    parts = [simulator]
    if is_privileged:
        parts.append(PRIVILEGED)
    if remark:
        parts.append(remark)
    return _SEPARATOR.join(parts)


def simulator_in(label: str) -> str:
    """Return the part of a label that two scores must share to be compared."""
    return label.partition(_SEPARATOR)[0]


def says_privileged(label: str) -> bool:
    return PRIVILEGED in label.split(_SEPARATOR)
