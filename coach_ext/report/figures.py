"""The report's pictures, as PNG bytes."""

import io
import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coach_ext.agents.imitation.diagnosis import Diagnosis
from coach_ext.core.signals import CONSTANT_ERROR, EVALUATION_REWARD, MEAN_LOSS, STEP, VALIDATION_ERROR
from coach_ext.report.sources import RunRecord

#: Okabe and Ito's colours, which the colour-blind can tell apart.
RUN_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_PANELS = {
    MEAN_LOSS: "Training loss",
    VALIDATION_ERROR: "Validation error (dotted: constant)",
    EVALUATION_REWARD: "Evaluation reward",
}
_COLUMNS, _WIDTH_INCHES = 4, 11


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={"Software": None})
    return content.getvalue()


def over_seeds(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """From each seed's steps and values: the steps that all span, and the values there as (seeds, steps)."""
    steps = np.unique(np.concatenate([own for own, _ in curves]))
    steps = steps[(steps >= max(own.min() for own, _ in curves)) & (steps <= min(own.max() for own, _ in curves))]
    return steps, np.array([np.interp(steps, *curve) for curve in curves])


def _draw_signal(axes: Axes, runs: Sequence[RunRecord], name: str, style: str, colour: str) -> None:
    curves = [
        (run.curve[STEP][known], run.curve[name][known])
        for run in runs
        if name in run.curve and (known := np.isfinite(run.curve[name] + run.curve[STEP])).any()
    ]
    if len(curves) == 1:
        axes.plot(*curves[0], style, color=colour, markersize=4)
    elif curves:
        steps, values = over_seeds(curves)
        axes.plot(steps, values.mean(axis=0), style, color=colour, markersize=4)
        low, high = values.min(axis=0), values.max(axis=0)
        axes.fill_between(steps, low, high, color=colour, alpha=0.2, linewidth=6 * (len(steps) == 1))
        # A mean over fewer seeds would jump, as when the best one stops early.
        for own, signal in curves:
            later = own >= (steps[-1] if len(steps) else -np.inf)
            axes.plot(own[later], signal[later], "-" if len(steps) else ".-", color=colour, linewidth=0.7)


def learning_curves(groups: Sequence[Sequence[RunRecord]]) -> bytes:
    """A group is an experiment's seeds. Groups are told apart by RUN_COLOURS; the page has the legend."""
    figure = Figure((11, 3.1), layout="constrained")
    panels = {
        column: title
        for column, title in _PANELS.items()
        if any(np.isfinite(run.curve.get(column, np.nan)).any() for runs in groups for run in runs)
    }
    for place, (column, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place)
        for runs, colour in zip(groups, itertools.cycle(RUN_COLOURS)):
            _draw_signal(axes, runs, column, "-" if column == MEAN_LOSS else "o-", colour)
            if column == VALIDATION_ERROR:
                _draw_signal(axes, runs, CONSTANT_ERROR, ":", colour)
        axes.set(title=title, xlabel="training steps", xlim=(0, None))
        axes.set_ylim(bottom=min(axes.get_ylim()[0], 0) if axes.dataLim.ymin < 0 else 0)
        axes.spines[["top", "right"]].set_visible(False)
    return png(figure)


def controls(diagnosis: Diagnosis) -> bytes:
    """Predicted against recorded, and the throttle from standstill where the data has any."""
    standstill = {"driver moved off": diagnosis.throttle_leaving, "driver waited": diagnosis.throttle_waiting}
    standstill = {label: values for label, values in standstill.items() if len(values)}
    count = len(diagnosis.action_names) + bool(standstill)
    figure = Figure((_WIDTH_INCHES / _COLUMNS * max(count, 2), 3.2), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False)[0]
    for index, (axes, name) in enumerate(zip(panels, diagnosis.action_names.tolist(), strict=False)):
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        for number, command in enumerate(dict.fromkeys(diagnosis.commands.tolist())):
            points = (
                values[diagnosis.commands == command, index] for values in (diagnosis.recorded, diagnosis.predicted)
            )
            colour = RUN_COLOURS[number % len(RUN_COLOURS)]
            axes.scatter(*points, s=7, color=colour, alpha=0.5, linewidths=0, label=command)
        axes.set(xlabel="recorded", ylabel="predicted")
        axes.set_title(name, parse_math=False)
    panels[0].legend(frameon=False, fontsize=8, markerscale=2, handletextpad=0)
    if standstill:
        for (label, values), colour in zip(standstill.items(), ("#000000", "#e69f00"), strict=False):
            weights, legend = np.full(len(values), 1 / len(values)), f"{label} ({len(values)})"
            panels[-1].hist(values, np.linspace(0, 1, 21), weights=weights, histtype="step", color=colour, label=legend)
        panels[-1].set(title="throttle from standstill", xlabel="predicted", ylabel="share of frames")
        panels[-1].legend(frameon=False, fontsize=8)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return png(figure)


def _gallery(diagnosis: Diagnosis, rows: np.ndarray, pictures: np.ndarray) -> bytes | None:
    if not len(rows):
        return None
    lines = -(-len(rows) // _COLUMNS)
    height_inches = _WIDTH_INCHES / _COLUMNS * pictures.shape[1] / pictures.shape[2] + 0.6
    figure = Figure((_WIDTH_INCHES, lines * height_inches), layout="constrained")
    for number, (row, picture) in enumerate(zip(rows.tolist(), pictures, strict=True), 1):
        recorded, predicted = (
            " ".join(f"{value:5.2f}" for value in values[row]) for values in (diagnosis.recorded, diagnosis.predicted)
        )
        axes = figure.add_subplot(lines, _COLUMNS, number)
        axes.imshow(picture)
        axes.set_axis_off()
        title = f"frame {diagnosis.frames[row]}, {diagnosis.commands[row]}\nrecorded  {recorded}\npredicted {predicted}"
        axes.set_title(title, loc="left", fontsize=8, family="monospace", parse_math=False)
    return png(figure)


def worst_frames(diagnosis: Diagnosis) -> bytes | None:
    return _gallery(diagnosis, diagnosis.worst_rows, diagnosis.worst_pictures)


def saliency(diagnosis: Diagnosis) -> bytes | None:
    """Each picture is tinted cyan in proportion to its own strongest response."""
    tinted = []
    for picture, strength in zip(diagnosis.saliency_pictures, diagnosis.saliency, strict=True):
        padded = np.pad(strength / max(strength.max(), 1e-9), 1, "edge").astype(np.float32)
        height, width, _ = picture.shape
        # A part's centre lies a whole cell from the picture's edge.
        across, down = np.meshgrid(
            np.linspace(0, padded.shape[1] - 1, width), np.linspace(0, padded.shape[0] - 1, height)
        )
        share = 0.75 * cv2.remap(padded, across.astype("f4"), down.astype("f4"), cv2.INTER_LINEAR)[..., None]
        tinted.append((picture * (1 - share) + share * np.array([0, 255, 255])).astype(np.uint8))
    return _gallery(diagnosis, diagnosis.saliency_rows, np.array(tinted))
