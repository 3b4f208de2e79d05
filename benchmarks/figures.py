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
    return f'python "$ROOT"/benchmarks/{words}'


def _latest(experiment: str) -> str:
    return f'"$(ls -dt experiments/{experiment}/* | head -1)"'


def _seeded(name: str, preset: str, seeds: tuple[int, ...], *after: str) -> dict[str, list[str]]:
    """The commands that come after the training have its run folder as {run}, and its name as {name}."""
    return {
        (key := f"{name}_{seed}"): [
            f"coach -p {preset} --seed {seed} -e {key}",
            *(command.format(run=_latest(key), name=key) for command in after),
        ]
        for seed in seeds
    }


_REPLAY = 'python "$SHARED"/tools/replay.py {run} "$SHARED"/data/real_carla/*'
_UDACITY = '"$SHARED"/data/udacity'
_UDACITY_REPLAY = f"coach replay {{run}} {_UDACITY}"
#: Shell commands by name. A later measurement may use the runs of an earlier one.
MEASUREMENTS = {
    **_seeded("quick", "CARLA_Quick", _SEEDS),
    **_seeded("path_nocrash", "CARLA_Path_NoCrash", _SEEDS),
    "ablation": [_script("ablation.py")],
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
    **_seeded("path", "CARLA_Path", (0,), "coach benchmark {run} --suite Town05Long -o {name}_town05"),
    "longest6_time": [_script("benchmark_time.py pretrained --longest6")],
    "exported_agent": [
        _script('exported_agent.py pretrained "$LEADERBOARD" "$SHARED"/data/leaderboard/lead_training_routes.tar.gz')
    ],
    "corl2017_time": [_script(f"benchmark_time.py {_latest('quick_0')}")],
    **{
        f"{driver}_{suite.lower()}": [f"coach benchmark {driver} --suite {suite} -o {driver}_{suite}"]
        for driver, suites in {
            "expert": ("Longest6", "Town05Long", "CoRL2017", "NoCrash"),
            "cautious_expert": ("NoCrash",),
            "blind_expert": ("Longest6", "NoCrash"),
        }.items()
        for suite in suites
    },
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
    "input_pipeline": [_script("input_pipeline.py --frames 200000")],
    "conversion": [_script("conversion_memory.py")],
    "start_up": [_script("start_up.py datasets/carla_quick")],
    "training_speed": [_script('training_speed.py --coach "$COACH_ENVIRONMENT" --torch "$TORCH_ENVIRONMENT"')],
    "dqn_speed": [_script('dqn_speed.py "$COACH_ENVIRONMENT"')],
}


def _conditions() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    commit = subprocess.run(["git", "-C", ROOT, "describe", "--always", "--dirty"], capture_output=True, text=True)
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else 'Unknown processor'}, {cores} cores, commit {commit.stdout.strip() or 'unknown'}"


def measure(name: str, commands: list[str], output: Path, shared: Path) -> bool:
    """Whether it is finished, now or from before. The output of one that fails stays as NAME.failed."""
    if (kept := output / f"{name}.txt").exists():
        return True
    (work := output / "work").mkdir(parents=True, exist_ok=True)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"ROOT": str(ROOT), "SHARED": str(shared.resolve()), "PATH": path}
    with (unfinished := kept.with_suffix(".failed")).open("w", buffering=1) as log:
        print(_conditions(), file=log)
        for command in commands:
            print(f"\n$ {command}", file=log)
            began = time.monotonic()
            if subprocess.run(["bash", "-uc", command], cwd=work, env=variables, stdout=log, stderr=log).returncode:
                return False
            print(f"It took {time.monotonic() - began:.0f} s.", file=log)
    unfinished.rename(kept)
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="measurements, or patterns such as 'quick_*'")
    parser.add_argument("-o", "--output", type=Path, default=Path("experiments/figures"))
    parser.add_argument("--shared", type=Path, default=ROOT.parent / "shared", help="other people's recordings")
    parser.add_argument("-l", "--list", action="store_true", help="print each measurement's commands, and run nothing")
    arguments, failed = parser.parse_args(), []
    if unknown := [pattern for pattern in arguments.names if not fnmatch.filter(MEASUREMENTS, pattern)]:
        parser.error(f"no measurement is called {unknown[0]}. There are: {', '.join(MEASUREMENTS)}")
    for name in dict.fromkeys(name for pattern in arguments.names for name in fnmatch.filter(MEASUREMENTS, pattern)):
        if arguments.list:
            print(name, *MEASUREMENTS[name], sep="\n    ")
        elif measure(name, MEASUREMENTS[name], arguments.output, arguments.shared):
            print(f"{name}: {arguments.output / name}.txt", flush=True)
        else:
            failed.append(name)
            print(f"{name} failed. See {arguments.output / name}.failed", flush=True)
    sys.exit(bool(failed))
