"""Sends a run's settings, curve and results to Weights & Biases."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.errors import InputError, missing_extra
from coach_ext.core.signals import STEP, Row

#: Left to itself, the library also sends the terminal's output, the code, and facts of the machine.
_SEND_NOTHING_ELSE = {
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def require_wandb() -> None:
    """Raise InputError if the library is not installed. It is not imported."""
    module_spec = importlib.util.find_spec("wandb")
    # A folder of logs named `wandb` in the working directory is found too, but has no origin.
    if not module_spec or not module_spec.origin:
        raise missing_extra("wandb", "Logging to Weights & Biases")


class Tracker:
    """One W&B run, in a group named after the experiment. The library's own variables choose account and mode."""

    def __init__(self, folder: Path, config: dict[str, object]) -> None:
        require_wandb()
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # The library reads it as it is imported.
        import wandb

        self._has_failed = False
        try:
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT") or "coach-ext",
                group=os.environ.get("WANDB_RUN_GROUP") or folder.resolve().parent.name,
                name=folder.name,
                dir=folder,
                config=config,
                reinit="create_new",  # The caller may have a run of its own open.
                settings=wandb.Settings(**_SEND_NOTHING_ELSE),
            )
            self._run.define_metric("*", step_metric=STEP)
        except Exception as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise InputError(
                f"Weights & Biases did not start ({cause}). "
                "Run `wandb login`, set WANDB_MODE=offline, or leave --wandb out."
            ) from None

    @contextlib.contextmanager
    def _tolerantly(self) -> Iterator[None]:
        """Swallow a fault of the service, and warn of the first. The run folder has everything, so training goes on."""
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                console.warn(f"Logging to Weights & Biases failed ({error}). The run folder lacks nothing.")
            self._has_failed = True

    def log(self, row: Row) -> None:
        with self._tolerantly():
            self._run.log(dict(row))

    def finish(self, result: Mapping[str, object]) -> None:
        """Send the content of result.json, and close the W&B run. The test suite's episodes stay in the run folder."""
        summary = {name: value for name, value in result.items() if name not in ("test_suite", "process_id")}
        test_suite = result.get("test_suite")
        if isinstance(test_suite, dict):
            summary |= {f"test_suite/{name}": value for name, value in test_suite.items() if name != "episodes"}
        with self._tolerantly():
            self._run.summary.update(summary)
        with self._tolerantly():
            self._run.finish(exit_code=0 if result.get("status") == "finished" else 1)
