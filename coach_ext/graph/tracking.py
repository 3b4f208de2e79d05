"""Sends a run's settings, curve and results to Weights & Biases."""

import contextlib
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coach_ext.core import console
from coach_ext.core.errors import InputError, missing_extra
from coach_ext.core.signals import STEP, Row

#: Left to itself, the library also sends the terminal's output, the code, and facts of the machine.
_NOTHING_ELSE: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


def require_wandb() -> None:
    # A folder of logs named `wandb` in the working directory is found too, but has no origin.
    if not getattr(importlib.util.find_spec("wandb"), "origin", None):
        raise missing_extra("wandb", "Logging to Weights & Biases")


class Tracker:
    """One W&B run, in a group named after the experiment. The library's own variables choose account and mode."""

    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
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
                settings=wandb.Settings(**_NOTHING_ELSE),
            )
            self._run.define_metric("*", step_metric=STEP)
        except Exception as error:
            raise InputError(
                f"Weights & Biases did not start ({' '.join(str(error).split()).rstrip('.')}). "
                "Run `wandb login`, set WANDB_MODE=offline, or leave --wandb out."
            ) from None

    @contextlib.contextmanager
    def _tolerantly(self) -> Iterator[None]:
        """The run folder has everything, so a fault of the service must not cost the training."""
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                console.warn(f"Logging to Weights & Biases failed ({error}). The run folder lacks nothing.")
            self._has_failed = True

    def log(self, row: Row) -> None:
        with self._tolerantly():
            self._run.log(dict(row))

    def finish(self, result: dict[str, Any]) -> None:
        """`result` is the content of result.json. The test suite's episodes stay in the run folder."""
        summary = {name: value for name, value in result.items() if name not in ("test_suite", "process_id")}
        tested = result.get("test_suite") or {}
        summary |= {f"test_suite/{name}": value for name, value in tested.items() if name != "episodes"}
        with self._tolerantly():
            self._run.summary.update(summary)
        with self._tolerantly():
            self._run.finish(exit_code=int(result.get("status") != "finished"))
