"""The report's pictures, as PNG bytes."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from coach_ext.core.signals import CONSTANT_ERROR, EVALUATION_REWARD, MEAN_LOSS, VALIDATION_ERROR
from coach_ext.driving.benchmark.scored import ScoredEpisode
from coach_ext.driving.route import plan_route
from coach_ext.driving.town import Town
from coach_ext.report.sources import STEP_COLUMN, RunRecord

#: Okabe and Ito's colours, which the colour-blind can tell apart.
RUN_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKS = {
    "timed_out": ("o", "#e69f00"),
    "stalled": ("s", "#cc79a7"),
    "collided_vehicle": ("X", "#d55e00"),
    "collided_pedestrian": ("*", "#000000"),
    "collided_other": ("^", "#009e73"),
}
_PANELS = {
    MEAN_LOSS: "Training loss",
    VALIDATION_ERROR: "Validation error (dotted: constant)",
    EVALUATION_REWARD: "Evaluation reward",
}


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={"Software": None})
    return content.getvalue()


def learning_curves(runs: Sequence[RunRecord]) -> bytes:
    """Runs are told apart by RUN_COLOURS; the page has the legend."""
    figure = Figure((11, 3.1), layout="constrained")
    panels = {
        column: title
        for column, title in _PANELS.items()
        if any(np.isfinite(run.curve.get(column, np.nan)).any() for run in runs)
    }
    for place, (column, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place)
        for number, run in enumerate(runs):
            lines = {column: "-" if column == MEAN_LOSS else "o-"} | (
                {CONSTANT_ERROR: ":"} if column == VALIDATION_ERROR else {}
            )
            for name, style in lines.items():
                values = run.curve.get(name, np.full(len(run.curve[STEP_COLUMN]), np.nan))
                known = ~np.isnan(values)
                axes.plot(
                    run.curve[STEP_COLUMN][known],
                    values[known],
                    style,
                    color=RUN_COLOURS[number % len(RUN_COLOURS)],
                    markersize=4,
                )
        axes.set(title=title, xlabel="training steps", xlim=(0, None))
        axes.set_ylim(bottom=min(axes.get_ylim()[0], 0) if axes.dataLim.ymin < 0 else 0)
        axes.spines[["top", "right"]].set_visible(False)
    return png(figure)


def _path(episode: ScoredEpisode, town: Town) -> np.ndarray | None:
    """Where the car drove; or, if that was not kept, where it was meant to."""
    if episode.trace is not None:
        return np.column_stack([episode.trace["pos_x"], episode.trace["pos_y"]])
    spots = [int(episode.summary.get(name, -1)) for name in ("start_point", "end_point")]
    if min(spots) < 0 or max(spots) >= len(town.spots):
        return None
    return plan_route(town, town.spots[spots[0]], town.spots[spots[1]]).points[:, :2]


def town_map(town: Town, episodes: Sequence[ScoredEpisode]) -> bytes | None:
    """Routes over the lanes, with a mark where each failure ended. None if the log has no routes."""
    paths = [(episode, path) for episode in episodes if (path := _path(episode, town)) is not None]
    if not paths:
        return None
    figure = Figure((6, 6), layout="constrained")
    axes = figure.subplots()
    axes.add_collection(
        LineCollection([town.line(lane)[:, :2] for lane in range(len(town.lanes))], colors="#dcdcdc", linewidths=5)
    )
    for succeeded, colour, label in ((True, "#56b4e9", "arrived"), (False, "#d55e00", "failed")):
        if lines := [path[::3] for episode, path in paths if episode.succeeded == succeeded]:
            axes.add_collection(
                LineCollection(lines, colors=colour, linewidths=0.9, alpha=0.6, label=f"{label} ({len(lines)})")
            )
    for outcome, (marker, colour) in _MARKS.items():
        if ends := [path[-1] for episode, path in paths if episode.outcome == outcome and episode.trace is not None]:
            label = f"{outcome.replace('_', ' ')} ({len(ends)})"
            axes.scatter(
                [x for x, _ in ends],
                [y for _, y in ends],
                s=70,
                marker=marker,
                color=colour,
                edgecolors="white",
                linewidths=0.6,
                zorder=3,
                label=label,
            )
    axes.autoscale()
    axes.set(aspect=1, xlabel="x (m)", ylabel="y (m)")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return png(figure)
