"""Measures the figures of docs/figures.md, one after another, and keeps what is finished.

Each measurement's output goes to OUTPUT/NAME.txt, under its commands, the processor and the commit. The same command
again runs only those that have no such file. All of them take about 15 hours on two cores.
"""

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_SEEDS = (0, 1, 2)


def _script(words: str) -> str:
    """Return the shell command that runs a script of this folder, given its name and its arguments."""
    return f'python "$ROOT"/benchmarks/{words}'


def _latest(experiment: str) -> str:
    """Return a word for the shell that expands to an experiment's latest run folder."""
    return f'"$(ls -dt experiments/{experiment}/* | head -1)"'


def _seeded(name: str, preset: str, seeds: tuple[int, ...], *later_commands: str) -> dict[str, list[str]]:
    """Return a measurement <name>_<seed> for each seed, which trains a preset and then runs the later commands.

    `preset` may be followed by flags. In a later command, {run} is the run folder and {name} the measurement's name.
    """
    measurements = {}
    for seed in seeds:
        experiment = f"{name}_{seed}"
        commands = [f"coach -p {preset} --seed {seed} -e {experiment}"]
        commands += [command.format(run=_latest(experiment), name=experiment) for command in later_commands]
        measurements[experiment] = commands
    return measurements


def _benchmarked(driver: str, *suites: str) -> dict[str, list[str]]:
    """Return a measurement <driver>_<suite> for each suite, which scores a built-in driver on it."""
    return {
        f"{driver}_{suite.lower()}": [f"coach benchmark {driver} --suite {suite} -o {driver}_{suite}"]
        for suite in suites
    }


_REPLAY = 'python "$SHARED"/tools/replay.py {run} "$SHARED"/data/real_carla/*'
_BENCH2DRIVE = '"$SHARED"/data/leaderboard/bench2drive220.xml'
_UDACITY = '"$SHARED"/data/udacity'
_UDACITY_REPLAY = f"coach replay {{run}} {_UDACITY}"
#: Shell commands by name. A later measurement may use the runs of an earlier one.
MEASUREMENTS = {
    **_seeded("quick", "CARLA_Quick", (0, 1, 2, 3, 4)),
    **_seeded("path_nocrash", "CARLA_Path_NoCrash", _SEEDS),
    "ablation": [_script(f"ablation.py {_BENCH2DRIVE}")],
    **_seeded("transfer", "CARLA_Transfer", (0, 1), _REPLAY),
    "pretrained": [
        _REPLAY.format(run="pretrained"),
        "coach benchmark pretrained --suite NoCrash --town Town02 --weathers 10,14 -o pretrained",
    ],
    **_seeded("udacity", f"Driving_BC --dataset {_UDACITY}", (0,), _UDACITY_REPLAY),
    **_seeded(
        "udacity_mirrored",
        f"Driving_BC --dataset {_UDACITY} -cp agent_params.view_augmentation.mirror_share=0.5",
        (0,),
        _UDACITY_REPLAY,
    ),
    **_seeded(
        "udacity_plain",
        f"Driving_BC --dataset {_UDACITY} -cp agent_params.view_augmentation=None",
        (0,),
        _UDACITY_REPLAY,
    ),
    **_seeded("path", "CARLA_Path", (0, 1), f"coach benchmark {{run}} --suite {_BENCH2DRIVE} -o {{name}}_bench2drive"),
    "longest6_time": [_script("benchmark_time.py pretrained --longest6")],
    "exported_agent": [
        _script('exported_agent.py pretrained "$LEADERBOARD" "$SHARED"/data/leaderboard/lead_training_routes.tar.gz')
    ],
    "corl2017_time": [_script(f"benchmark_time.py {_latest('quick_0')}")],
    **_benchmarked("expert", "Longest6", "Town05Long", "CoRL2017", "NoCrash"),
    **_benchmarked("cautious_expert", "NoCrash"),
    **_benchmarked("blind_expert", "Longest6", "NoCrash"),
    **_seeded("lite", "CARLA_CIL_Lite", _SEEDS),
    **_seeded("dagger", "CARLA_DAgger", (0,)),
    **_seeded("cil", "CARLA_CIL", (0,)),
    "pusht": [_script('pusht_heads.py "$SHARED"/data/pusht/pusht_human.zarr.tar.gz')],
    "gail": ["coach -p Pendulum_GAIL --seeds 0,1,2"],
    "tasks": [_script("task_presets.py")],
    "continuous_control": [_script("continuous_control.py")],
    **_seeded("cartpole_nes", "CartPole_NES", _SEEDS),
    "evolution_workers": [_script("evolution_workers.py")],
    "vector_environment": [_script("vector_environment.py")],
    "simulator_speed": [_script('simulator_speed.py --metadrive "$METADRIVE_ENVIRONMENT"')],
    "input_pipeline": [_script("input_pipeline.py --frames 200000")],
    "conversion": [_script("conversion_memory.py")],
    "start_up": [_script("start_up.py datasets/carla_quick")],
    "training_speed": [_script('training_speed.py --coach "$COACH_ENVIRONMENT" --torch "$TORCH_ENVIRONMENT"')],
    "dqn_speed": [_script('dqn_speed.py "$COACH_ENVIRONMENT"')],
}


def _conditions() -> str:
    """Return a line that names the processor, the number of usable cores and the commit."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else "Unknown processor"
    cores = len(os.sched_getaffinity(0))
    described = subprocess.run(["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True, text=True)
    commit = described.stdout.strip() or "unknown"
    return f"{processor}, {cores} cores, commit {commit}"


def _shell_variables(shared: Path) -> dict[str, str]:
    """Return the environment of the commands, in which `python` and `coach` are those of this interpreter."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"ROOT": str(ROOT), "SHARED": str(shared.resolve()), "PATH": search_path}


def measure(name: str, commands: list[str], output: Path, shared: Path) -> bool:
    """Run a measurement's commands, unless it is finished already, and return whether it is finished now.

    What they print goes to NAME.failed in `output`, which becomes NAME.txt once the last has succeeded.
    """
    finished_path = output / f"{name}.txt"
    if finished_path.exists():
        return True
    work_folder = output / "work"
    work_folder.mkdir(parents=True, exist_ok=True)
    variables = _shell_variables(shared)
    unfinished_path = finished_path.with_suffix(".failed")
    # Each line is written at once, so that it stays in order with what the commands print.
    with unfinished_path.open("w", buffering=1) as log:
        print(_conditions(), file=log)
        for command in commands:
            print(f"\n$ {command}", file=log)
            began = time.monotonic()
            process = subprocess.run(["bash", "-uc", command], cwd=work_folder, env=variables, stdout=log, stderr=log)
            if process.returncode:
                return False
            print(f"It took {time.monotonic() - began:.0f} s.", file=log)
    unfinished_path.rename(finished_path)
    return True


def _matching_names(patterns: list[str], parser: argparse.ArgumentParser) -> list[str]:
    """Return each measurement that a pattern matches, once. A pattern that matches none is an error of the parser."""
    names = []
    for pattern in patterns:
        matches = fnmatch.filter(MEASUREMENTS, pattern)
        if not matches:
            parser.error(f"no measurement is called {pattern}. There are: {', '.join(MEASUREMENTS)}")
        names += matches
    return list(dict.fromkeys(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="measurements, or patterns such as 'quick_*'")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/figures"))
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared", help="other people's recordings")
    parser.add_argument("-l", "--list", action="store_true", help="print each measurement's commands, and run nothing")
    arguments = parser.parse_args()
    any_failed = False
    for name in _matching_names(arguments.names, parser):
        if arguments.list:
            print(name, *MEASUREMENTS[name], sep="\n    ")
        elif measure(name, MEASUREMENTS[name], arguments.output, arguments.shared):
            print(f"{name}: {arguments.output / name}.txt", flush=True)
        else:
            any_failed = True
            print(f"{name} failed. See {arguments.output / name}.failed", flush=True)
    sys.exit(1 if any_failed else 0)


if __name__ == "__main__":
    main()
