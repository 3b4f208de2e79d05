"""Recording in a Gymnasium or PettingZoo task, and finding the expert for it."""

import functools
import json
from pathlib import Path

import numpy as np

from coach_ext.core import console
from coach_ext.core.declared import to_json
from coach_ext.core.errors import InputError
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.transitions import field_name
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.levels import level_name
from coach_ext.environments.loop import Actor
from coach_ext.environments.task_recorder import Expert, ScriptedActor, record_task
from coach_ext.graph.plan import Plan
from coach_ext.graph.recording import DEFAULT_SEED, Recorder, warn_if_outdated
from coach_ext.graph.run_folder import RESULT_FORMAT, RESULT_NAME
from coach_ext.graph.task_setting import TaskSetting
from coach_ext.parameters.cloning import BCAgentParameters, Experiment
from coach_ext.policy.saved import SavedPolicy, read_policy

_SLOTS = 8
_TEACHERS = Path("datasets", "teachers")


class TaskRecorder(Recorder):
    def __init__(self, plan: Plan, expert: str | None) -> None:
        assert isinstance(plan.place, TaskSetting)
        self._plan, self._setting = plan, plan.place
        self._agent = plan.agent if isinstance(plan.agent, BCAgentParameters) else BCAgentParameters()
        self._named = self._agent.expert if expert in (None, "expert") else expert
        self.frames = self._agent.demonstration_frames

    @functools.cached_property
    def _expert(self) -> Expert:
        named, actions = self._named, self._plan.contract.actions
        if named is None:
            raise InputError(
                f"This preset has no expert for {self._setting.level}. Name a run folder or a checkpoint: "
                "with --expert for training, with --policy for `coach collect`. Cloning alone can also take --dataset."
            )
        if named == "random":
            return Expert("a random agent", "random", lambda copies: RandomActor(actions, np.random.default_rng(0)))
        if not isinstance(named, str | Path | Experiment):
            name = str(to_json(named))
            return Expert(f"the function {name}", name, lambda copies: ScriptedActor(copies, named))
        path = self._teacher(named) if isinstance(named, Experiment) else Path(named).expanduser()
        policy = self._setting.admit(str(path), read_policy(path), self._plan.contract)
        return Expert(f"the policy of {path}", policy.digest, lambda copies: policy.actor())

    def _teacher(self, preset: Experiment) -> Path:
        """The latest finished run of the expert's preset on this level. It is trained if there is none."""
        name = getattr(preset, "name", None) or "teacher"
        folder = _TEACHERS / field_name(f"{name}-{self._setting.level}")
        results = sorted(folder.glob(f"*/{RESULT_NAME}"), key=lambda path: path.stat().st_mtime)
        if finished := [path for path in results if RESULT_FORMAT.read(path)["status"] == "finished"]:
            return finished[-1].parent
        console.say(f"The expert is the preset {name}, so that is trained first, and kept in {folder}.")
        return preset.train_as_teacher(level_name(self._setting.environment), folder)

    def prepare(self) -> None:
        console.say(f"The expert of the rounds is {self._expert.name}.")

    def default_dataset(self, path: Path) -> Path:
        """Each level has a folder inside `path`, and so has each saved policy that is named as the expert."""
        own = f"-{self._expert.digest[:8]}" if isinstance(self._named, str | Path) else ""
        manifest = read_if_there(path := path / (field_name(self._setting.level) + own))
        if manifest and manifest.complete:
            source = self._setting.source(DEFAULT_SEED) | {"expert_share": 1 - self._agent.demonstration_noise}
            source |= {"driver": self._expert.digest} if callable(self._named) else {}
            warn_if_outdated(path, manifest, json.loads(json.dumps(source)), self.frames)
            return path
        console.say(
            f"There is no {'finished ' * bool(manifest)}dataset at {path}, so {self._expert.name} records "
            f"{self.frames:,} frames of {self._setting.level}. To train on your own, give --dataset."
        )
        self.record(path, self.frames, DEFAULT_SEED)
        return path

    def _record(
        self, folder: Path, frames: int, seed: int, expert_share: float, pupil: Actor | None = None
    ) -> Manifest:
        expert, source = self._expert, self._setting.source(seed)
        # Fewer copies for a short recording, so that its episodes are whole.
        with self._setting.copies(min(frames // 2000 + 1, _SLOTS)) as copies:
            return record_task(
                folder, copies, self._plan.pipelines, frames, expert, source, expert_share=expert_share, pupil=pupil
            )

    def record(self, folder: Path, frames: int, seed: int) -> Manifest:
        return self._record(folder, frames, seed, 1 - self._agent.demonstration_noise)

    def record_round(
        self, folder: Path, frames: int, seed: int, pupil: SavedPolicy, name: str, expert_share: float
    ) -> None:
        self._record(folder, frames, seed, expert_share, pupil.actor())
