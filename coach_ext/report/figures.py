"""The report's pictures of training runs, as the bytes of PNGs."""

import io
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coach_ext.agents.imitation.diagnosis import Diagnosis
from coach_ext.core.signals import CONSTANT_ERROR, EVALUATION_REWARD, MEAN_LOSS, STEP, VALIDATION_ERROR
from coach_ext.report.sources import RunRecord

#: Okabe and Ito's colours, which the colour-blind can tell apart.
RUN_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
#: By signal, the title of its panel among the learning curves.
_PANEL_TITLES = {
    MEAN_LOSS: "Training loss",
    VALIDATION_ERROR: "Validation error (dotted: constant)",
    EVALUATION_REWARD: "Evaluation reward",
}

_DOTS_PER_INCH = 130
_PAGE_WIDTH_INCHES = 11
#: So many panels or pictures fill the page's width.
_COLUMNS = 4
_COLUMN_WIDTH_INCHES = _PAGE_WIDTH_INCHES / _COLUMNS
_CURVES_HEIGHT_INCHES = 3.1
_CONTROLS_HEIGHT_INCHES = 3.2
_CAPTION_HEIGHT_INCHES = 0.6
#: A band at a single step has no area, so it is drawn as a bar of this width.
_BAR_WIDTH_POINTS = 6

_THROTTLE_BINS = 20
_STANDSTILL_COLOURS = ("#000000", "#e69f00")
_CYAN = np.array([0, 255, 255])
#: The share of cyan where a picture's saliency is greatest.
_STRONGEST_TINT = 0.75
#: A saliency of zero everywhere is divided by this.
_LEAST_SALIENCY = 1e-9


class Curve(NamedTuple):
    """One signal of one run. Both arrays are (points,) and finite."""

    steps: np.ndarray
    values: np.ndarray


def png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=_DOTS_PER_INCH, metadata={"Software": None})
    return content.getvalue()


def hide_top_and_right_edges(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def learning_curves(groups: Sequence[Sequence[RunRecord]]) -> bytes:
    """Return a PNG with a panel for each signal that any run has, and in it a curve for each group of seeds.

    The groups take RUN_COLOURS in turn. The legend is not in the picture, but in the page's table of runs.
    """
    figure = Figure((_PAGE_WIDTH_INCHES, _CURVES_HEIGHT_INCHES), layout="constrained")
    all_runs = [run for runs in groups for run in runs]
    signals = [signal for signal in _PANEL_TITLES if any(_has_signal(run, signal) for run in all_runs)]
    for position, signal in enumerate(signals, 1):
        _draw_panel(figure.add_subplot(1, len(signals), position), groups, signal)
    return png(figure)


def _has_signal(run: RunRecord, signal: str) -> bool:
    return signal in run.curve and bool(np.isfinite(run.curve[signal]).any())


def _draw_panel(axes: Axes, groups: Sequence[Sequence[RunRecord]], signal: str) -> None:
    style = "-" if signal == MEAN_LOSS else "o-"
    for runs, colour in zip(groups, itertools.cycle(RUN_COLOURS)):
        _draw_seeds(axes, _curves(runs, signal), style, colour)
        if signal == VALIDATION_ERROR:
            _draw_seeds(axes, _curves(runs, CONSTANT_ERROR), ":", colour)
    axes.set(title=_PANEL_TITLES[signal], xlabel="training steps", xlim=(0, None))
    has_negative_values = axes.dataLim.ymin < 0
    automatic_bottom, _ = axes.get_ylim()
    axes.set_ylim(bottom=min(automatic_bottom, 0) if has_negative_values else 0)
    hide_top_and_right_edges(axes)


def _curves(runs: Sequence[RunRecord], signal: str) -> list[Curve]:
    """Return a signal's curve for each run that has a value of it, without the rows in which it is blank."""
    curves = []
    for run in runs:
        if signal not in run.curve:
            continue
        steps = run.curve[STEP]
        values = run.curve[signal]
        is_known = np.isfinite(steps) & np.isfinite(values)
        if is_known.any():
            curves.append(Curve(steps[is_known], values[is_known]))
    return curves


def _draw_seeds(axes: Axes, curves: Sequence[Curve], style: str, colour: str) -> None:
    """Draw a single seed's curve, or the mean of several in a band from the lowest seed to the highest."""
    if not curves:
        return
    if len(curves) == 1:
        axes.plot(curves[0].steps, curves[0].values, style, color=colour, markersize=4)
        return
    steps, values = over_seeds(curves)
    axes.plot(steps, values.mean(axis=0), style, color=colour, markersize=4)
    edge_width = _BAR_WIDTH_POINTS if len(steps) == 1 else 0
    axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=colour, alpha=0.2, linewidth=edge_width)
    # A mean over fewer seeds would jump, as when the best one stops early. So each seed goes on as a thin line.
    for curve in curves:
        if len(steps):
            is_later = curve.steps >= steps[-1]
            axes.plot(curve.steps[is_later], curve.values[is_later], "-", color=colour, linewidth=0.7)
        else:
            axes.plot(curve.steps, curve.values, ".-", color=colour, linewidth=0.7)


def over_seeds(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps that all seeds span, and the values there as (seeds, steps), given each seed's steps and values.

    A seed that has no value at another seed's step is interpolated there. If the seeds do not overlap, both are empty.
    """
    steps_by_seed = [steps for steps, _ in curves]
    latest_start = max(steps.min() for steps in steps_by_seed)
    earliest_end = min(steps.max() for steps in steps_by_seed)
    all_steps = np.unique(np.concatenate(steps_by_seed))
    shared_steps = all_steps[(all_steps >= latest_start) & (all_steps <= earliest_end)]
    return shared_steps, np.array([np.interp(shared_steps, steps, values) for steps, values in curves])


def controls(diagnosis: Diagnosis) -> bytes:
    """Return a PNG of each control, predicted against recorded, and of the throttle from any standstill in the data."""
    throttles = {"driver moved off": diagnosis.throttle_leaving, "driver waited": diagnosis.throttle_waiting}
    standstill = {label: values for label, values in throttles.items() if len(values)}
    action_count = len(diagnosis.action_names)
    panel_count = action_count + 1 if standstill else action_count
    width_inches = _COLUMN_WIDTH_INCHES * max(panel_count, 2)
    figure = Figure((width_inches, _CONTROLS_HEIGHT_INCHES), layout="constrained")
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    for action in range(action_count):
        _draw_control(panels[action], diagnosis, action)
    panels[0].legend(frameon=False, fontsize=8, markerscale=2, handletextpad=0)
    if standstill:
        _draw_standstill(panels[-1], standstill)
    for axes in panels:
        hide_top_and_right_edges(axes)
    return png(figure)


def _draw_control(axes: Axes, diagnosis: Diagnosis, action: int) -> None:
    """Draw a point for each frame, coloured by its command. `action` is the column of the control that is shown."""
    axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)  # A perfect policy's points lie on this line.
    commands = dict.fromkeys(diagnosis.commands.tolist())
    for command, colour in zip(commands, itertools.cycle(RUN_COLOURS)):
        has_command = diagnosis.commands == command
        recorded = diagnosis.recorded[has_command, action]
        predicted = diagnosis.predicted[has_command, action]
        axes.scatter(recorded, predicted, s=7, color=colour, alpha=0.5, linewidths=0, label=command)
    axes.set(xlabel="recorded", ylabel="predicted")
    axes.set_title(diagnosis.action_names.tolist()[action], parse_math=False)


def _draw_standstill(axes: Axes, throttles: dict[str, np.ndarray]) -> None:
    """Draw histograms of a standing car's predicted throttles, which are given by what the recorded driver did."""
    bin_edges = np.linspace(0, 1, _THROTTLE_BINS + 1).tolist()
    for (label, values), colour in zip(throttles.items(), _STANDSTILL_COLOURS, strict=False):
        frames = len(values)
        shares = np.full(frames, 1 / frames)
        axes.hist(values, bin_edges, weights=shares, histtype="step", color=colour, label=f"{label} ({frames})")
    axes.set(title="throttle from standstill", xlabel="predicted", ylabel="share of frames")
    axes.legend(frameon=False, fontsize=8)


def worst_frames(diagnosis: Diagnosis) -> bytes | None:
    """Return a PNG of the validation frames with the largest errors, or None if the diagnosis has no pictures."""
    return _gallery(diagnosis, diagnosis.worst_rows, diagnosis.worst_pictures)


def saliency(diagnosis: Diagnosis) -> bytes | None:
    """Return a PNG of frames that are cyan where the controls depend on them, or None if there are no pictures."""
    pairs = zip(diagnosis.saliency_pictures, diagnosis.saliency, strict=True)
    tinted = [_tinted(picture, grid) for picture, grid in pairs]
    return _gallery(diagnosis, diagnosis.saliency_rows, np.array(tinted))


def _tinted(picture: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """Return a picture of (height, width, 3), tinted by a coarser grid of saliencies in proportion to their largest."""
    relative = grid / max(grid.max(), _LEAST_SALIENCY)
    # The centre of an outer cell lies a whole cell from the picture's edge, so the grid needs one more on each side.
    padded = np.pad(relative, 1, "edge").astype(np.float32)
    rows, columns = padded.shape
    height, width, _ = picture.shape
    column_of_pixel, row_of_pixel = np.meshgrid(np.linspace(0, columns - 1, width), np.linspace(0, rows - 1, height))
    enlarged = cv2.remap(padded, column_of_pixel.astype(np.float32), row_of_pixel.astype(np.float32), cv2.INTER_LINEAR)
    tint = _STRONGEST_TINT * enlarged[..., None]
    return (picture * (1 - tint) + tint * _CYAN).astype(np.uint8)


def _gallery(diagnosis: Diagnosis, rows: np.ndarray, pictures: np.ndarray) -> bytes | None:
    """Return a PNG of pictures under their recorded and predicted controls, or None if there are none.

    `pictures` is (count, height, width, 3), and `rows` gives each one's row in the arrays of the diagnosis.
    """
    if not len(rows):
        return None
    height, width = pictures.shape[1:3]
    lines = math.ceil(len(rows) / _COLUMNS)
    line_height_inches = _COLUMN_WIDTH_INCHES * height / width + _CAPTION_HEIGHT_INCHES
    figure = Figure((_PAGE_WIDTH_INCHES, lines * line_height_inches), layout="constrained")
    for position, (row, picture) in enumerate(zip(rows.tolist(), pictures, strict=True), 1):
        axes = figure.add_subplot(lines, _COLUMNS, position)
        axes.imshow(picture)
        axes.set_axis_off()
        axes.set_title(_caption(diagnosis, row), loc="left", fontsize=8, family="monospace", parse_math=False)
    return png(figure)


def _caption(diagnosis: Diagnosis, row: int) -> str:
    recorded = " ".join(f"{value:5.2f}" for value in diagnosis.recorded[row])
    predicted = " ".join(f"{value:5.2f}" for value in diagnosis.predicted[row])
    return f"frame {diagnosis.frames[row]}, {diagnosis.commands[row]}\nrecorded  {recorded}\npredicted {predicted}"
