"""The measurements of figures.py: the commands that each runs, and the rows that it makes of their results.

The commands read these variables of the environment:

    DATA                A folder with leaderboard/bench2drive220.xml, the drives of real_carla/ and the logs of mkz/.
    EVALUATOR           Bench2Drive's evaluator, with CARLA's `agents` in its folder.
    EVALUATOR_PYTHON    The Python that runs it.
    TORCH, METADRIVE    Virtual environments with those peers.
"""

import re
import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from workbench import CommandError, Measurement, Row, Workbench, training_command

import coach_ext
from coach_ext.graph.run_folder import result_in

#: By the name of a table of the page, the headings of its cells.
HEADERS = {
    "leaderboard": ["Driver", "Suite", "Driving score", "Success", "Both in the unseen towns"],
    "failures": ["Driver", "Failed routes", "Causes"],
    "evaluator": ["Figure", "Our runner", "The evaluator", "Difference"],
    "ablation": ["Variant", "Driving score", "Success, %"],
    "nocrash": ["Driver", "`empty`", "`regular`", "`dense`"],
    "replay": ["Driver", "Drives", "Straights", "Turns", "Stops", "Goes"],
    "speed": ["What", "Figure"],
    "fidelity": ["What", "Figure"],
}
_BENCH2DRIVE = "$DATA/leaderboard/bench2drive220.xml"
_SUITES = {"Bench2Drive": _BENCH2DRIVE, "Longest6": "Longest6"}
#: `CARLA_Path` does not train in these.
_UNSEEN_TOWNS = ("Town02", "Town05", "Town13")
#: The shipped driver is that preset's seed 0.
_PATH_SEED = 1
_QUICK_SEEDS = range(5)
_NOCRASH_TASKS = ("empty", "regular", "dense")
#: By a column of an episode's row, what it means if that is not 0.
_CAUSES = {
    "collision_vehicles": "hit a vehicle",
    "collision_pedestrians": "hit a pedestrian",
    "collision_other": "hit scenery",
    "outside_lanes": "left the lanes",
    "red_light": "ran a light",
    "stop_sign": "ran a stop sign",
    "yield_emergency_vehicle": "held up an emergency vehicle",
}

#: The rows of `BenchmarkResults.episodes`.
Episodes = Sequence[dict[str, Any]]


def _success(episodes: Episodes) -> float:
    return 100 * statistics.fmean(episode["success"] for episode in episodes)


def _scores(episodes: Episodes) -> list[str]:
    """Return the cells of the driving score and of the success."""
    driving_score = statistics.fmean(episode["driving_score"] for episode in episodes)
    return [f"{driving_score:.1f}", f"{_success(episodes):.1f}%"]


def _benchmarked(bench: Workbench, command: str, name: str) -> Episodes:
    bench.run(f"{command} -o {name}")
    return coach_ext.read_benchmark(bench.folder / name).episodes


def _learner_rows(label: str, suite: str, episodes: Episodes, command: str, seed: int) -> list[Row]:
    """Return the rows of a driver that `CARLA_Path` has trained: its scores, and the shipped one's failures."""
    unseen = [episode for episode in episodes if episode["town"] in _UNSEEN_TOWNS]
    cells = [label, suite, *_scores(episodes), ", ".join(_scores(unseen))]
    rows = [Row(table="leaderboard", cells=cells, command=command, seeds=str(seed))]
    if suite == "Bench2Drive" and seed != _PATH_SEED:
        failed = [episode for episode in episodes if not episode["success"]]
        counts = {cause: sum(bool(episode[column]) for episode in failed) for column, cause in _CAUSES.items()}
        counts["did not arrive"] = sum(episode["outcome"] != "arrived" for episode in failed)
        causes = [
            f"{counts[cause]} {cause}" for cause in sorted(counts, key=lambda cause: -counts[cause]) if counts[cause]
        ]
        cells = [label, str(len(failed)), ", ".join(causes)]
        rows.append(Row(table="failures", cells=cells, command=command, seeds=str(seed)))
    return rows


def _on_routes(driver: str, suite: str, bench: Workbench) -> list[Row]:
    command = f"coach benchmark {driver} --suite {_SUITES[suite]}"
    episodes = _benchmarked(bench, command, f"{driver}_{suite}")
    if driver == "pretrained_leaderboard":
        return _learner_rows(f"`{driver}`", suite, episodes, command, seed=0)
    cells = [f"`{driver}`", suite, *_scores(episodes), "-"]
    return [Row(table="leaderboard", cells=cells, command=command, seeds="0")]


def _path(bench: Workbench) -> list[Row]:
    run = bench.trained("CARLA_Path", _PATH_SEED)
    training = training_command("CARLA_Path", _PATH_SEED)
    template = f"coach benchmark RUN --suite {_BENCH2DRIVE}"
    bench2drive = _benchmarked(bench, template.replace("RUN", str(run.relative_to(bench.folder))), "Bench2Drive")
    longest6 = coach_ext.read_benchmark(run).episodes
    time_cells = [
        "Training `CARLA_Path`, with its rounds but not its first recording",
        f"{result_in(run)['seconds'] / 60:.0f} minutes",
    ]
    return [
        *_learner_rows("`CARLA_Path`", "Bench2Drive", bench2drive, template, _PATH_SEED),
        *_learner_rows("`CARLA_Path`", "Longest6", longest6, training, _PATH_SEED),
        Row(table="speed", cells=time_cells, command=training, seeds=str(_PATH_SEED)),
    ]


def _nocrash_cells(runs: Sequence[Episodes]) -> list[str]:
    """Return for each task the mean success of some runs, and of several also the lowest and the highest."""
    cells = []
    for task in _NOCRASH_TASKS:
        rates = [_success([episode for episode in episodes if episode["task"] == task]) for episodes in runs]
        spread = f" ({min(rates):.0f} to {max(rates):.0f})" if len(runs) > 1 else ""
        cells.append(f"{statistics.fmean(rates):.0f}%{spread}")
    return cells


def _quick(bench: Workbench) -> list[Row]:
    first_command = training_command("CARLA_Quick", _QUICK_SEEDS[0])
    minutes = bench.run(f"rm -rf datasets && {first_command}").seconds / 60  # A retry must record again too.
    runs = [coach_ext.read_benchmark(bench.trained("CARLA_Quick", seed)).episodes for seed in _QUICK_SEEDS]
    seeds = f"{_QUICK_SEEDS[0]} to {_QUICK_SEEDS[-1]}"
    score_cells = ["`CARLA_Quick`", *_nocrash_cells(runs)]
    time_cells = ["The quick start, with its recording and test", f"{minutes:.1f} minutes"]
    return [
        Row(table="nocrash", cells=score_cells, command=training_command("CARLA_Quick", "N"), seeds=seeds),
        Row(table="speed", cells=time_cells, command=first_command, seeds=str(_QUICK_SEEDS[0])),
    ]


def _pretrained_on_nocrash(bench: Workbench) -> list[Row]:
    command = "coach benchmark pretrained --suite NoCrash --town Town02 --weathers 10,14"
    cells = ["`pretrained`", *_nocrash_cells([_benchmarked(bench, command, "NoCrash")])]
    return [Row(table="nocrash", cells=cells, command=command, seeds="0")]


def _printed_table(table: str, command: str) -> Callable[[Workbench], list[Row]]:
    """Return a measurement that takes its rows from the Markdown table which a command prints."""

    def take(bench: Workbench) -> list[Row]:
        _header, *lines = re.findall(r"^\| (.*) \|$", bench.run(command).text, re.MULTILINE)
        script = " ".join(command.split()[:2])  # The arguments would fill each row. They are in this file.
        return [Row(table=table, cells=line.split(" | "), command=script, seeds="0") for line in lines]

    return take


def _printed_figures(table: str, command: str, patterns: dict[str, str]) -> Callable[[Workbench], list[Row]]:
    """Return a measurement with a row for each title. Its figure is the first group of a pattern in the output."""

    def take(bench: Workbench) -> list[Row]:
        text = bench.run(command).text
        rows = []
        for title, pattern in patterns.items():
            found = re.search(pattern, text, re.DOTALL)
            if not found:
                raise CommandError(f"`{command}` has not printed the figure of {title!r}.")
            rows.append(Row(table=table, cells=[title, found[1]], command=command, seeds="0"))
        return rows

    return take


def _median_rates(text: str, side: str) -> list[float]:
    """Return the median of the turns in each line that `turns.compare` has printed for one side."""
    lines = re.findall(rf"^  {side}: ([\d., ]+)", text, re.MULTILINE)
    return [statistics.median(map(float, line.split(", "))) for line in lines]


def _simulator_speed(bench: Workbench) -> list[Row]:
    script = "python benchmarks/simulator_speed.py"
    text = bench.run(f"xvfb-run -a {script} --metadrive $METADRIVE").text
    our_blind, our_seeing, *_ = _median_rates(text, "coach-ext")
    peers_blind, peers_seeing = _median_rates(text, "MetaDrive")
    rows_cells = [
        ["Our steps a second and MetaDrive's, without sensors", f"{our_blind:,.0f} and {peers_blind:,.0f}"],
        ["With a 200x88 camera, on software GL for MetaDrive", f"{our_seeing:,.0f} and {peers_seeing:.1f}"],
    ]
    return [Row(table="speed", cells=cells, command=script, seeds="0") for cells in rows_cells]


def _route_measurement(driver: str, suite: str) -> Measurement:
    files = [f"coach_ext/policy/{driver}.ckpt"] if driver.startswith("pretrained") else []
    return Measurement(partial(_on_routes, driver, suite), files)


_PRETRAINED = "coach_ext/policy/pretrained.ckpt"
_PRETRAINED_LEADERBOARD = "coach_ext/policy/pretrained_leaderboard.ckpt"
_BOTH_JUDGES = (
    f"python benchmarks/runner_and_evaluator.py pretrained_leaderboard {_BENCH2DRIVE} both --every 2 "
    "--evaluator $EVALUATOR --evaluator-python $EVALUATOR_PYTHON"
)
MEASUREMENTS = {
    "bench2drive_expert": _route_measurement("expert", "Bench2Drive"),
    "bench2drive_cautious_expert": _route_measurement("cautious_expert", "Bench2Drive"),
    "bench2drive_pretrained_leaderboard": _route_measurement("pretrained_leaderboard", "Bench2Drive"),
    "path": Measurement(_path, ["presets/CARLA_Path.py"]),
    "longest6_pretrained_leaderboard": _route_measurement("pretrained_leaderboard", "Longest6"),
    "longest6_cautious_expert": _route_measurement("cautious_expert", "Longest6"),
    "evaluator": Measurement(
        _printed_table("evaluator", _BOTH_JUDGES),
        [
            _PRETRAINED_LEADERBOARD,
            "coach_ext/benchmarks/drivers/exported_agent.py",
            "benchmarks/runner_and_evaluator.py",
        ],
    ),
    "ablation": Measurement(
        _printed_table("ablation", f"python benchmarks/ablation.py {_BENCH2DRIVE} --seeds 0"),
        ["presets/CARLA_Path.py", "benchmarks/ablation.py"],
    ),
    "quick": Measurement(_quick, ["presets/CARLA_Quick.py"]),
    "nocrash_pretrained": Measurement(_pretrained_on_nocrash, [_PRETRAINED]),
    "replay": Measurement(
        _printed_table("replay", "python benchmarks/real_pictures.py $DATA/real_carla"),
        [_PRETRAINED, _PRETRAINED_LEADERBOARD, "coach_ext/driving/log_replay.py", "benchmarks/real_pictures.py"],
    ),
    "training_speed": Measurement(
        _printed_figures(
            "speed",
            "python benchmarks/training_speed.py --torch $TORCH --only quick",
            {"Training's rate, over compiled PyTorch's in bfloat16": r"bfloat16, compiled: [^;]*; coach-ext is (\S+)"},
        ),
        [
            "presets/CARLA_Quick.py",
            "coach_ext/networks/trunk.py",
            "coach_ext/networks/fast_convolution.py",
            "benchmarks/training_speed.py",
        ],
    ),
    "simulator_speed": Measurement(_simulator_speed, ["benchmarks/simulator_speed.py"]),
    "car": Measurement(
        _printed_figures(
            "fidelity",
            "python tools/fit_mkz.py $DATA/mkz/drives.csv.gz $DATA/mkz/throttle_runs.csv",
            {"The MKZ's error after 2 s of real controls": r"Shipped constants at 10 Hz: (median .*? m) in"},
        ),
        ["coach_ext/core/cars.py", "tools/fit_mkz.py"],
    ),
    "routes": Measurement(
        _printed_figures(
            "fidelity",
            f"python benchmarks/official_routes.py $EVALUATOR {_BENCH2DRIVE}",
            {"Routes within 3 m of the official planner's": r"(\d+ of \d+) agree"},
        ),
        ["benchmarks/official_routes.py"],
    ),
}
