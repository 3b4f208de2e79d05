"""Recording in a Gymnasium or PettingZoo task, and finding the expert for it."""

import functools
import hashlib
import json
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.declared import to_json
from coach_ext.core.errors import InputError
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.transitions import field_name
from coach_ext.environments.exploration import RandomActor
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
            return Expert("a random agent", "random", lambda copies, random: RandomActor(actions, random))
        if not isinstance(named, str | Path | Experiment):
            return Expert(
                f"the function {to_json(named)}", self._mark, lambda copies, random: ScriptedActor(copies, named)
            )
        path = self._teacher(named) if isinstance(named, Experiment) else Path(named).expanduser()
        policy = self._setting.admit(str(path), read_policy(path), self._plan.contract)
        return Expert(f"the policy of {path}", policy.digest, lambda copies, random: policy.actor())

    @functools.cached_property
    def _mark(self) -> str:
        """Changes with the expert, and is known before a preset is trained."""
        if isinstance(named := self._named, Experiment):
            text = json.dumps(to_json(named.moved_to(self._setting.environment)))
        elif callable(named):
            code = getattr(named, "__code__", None)
            constants = [item for item in code.co_consts if isinstance(item, str | int | float)] if code else []
            text = repr((to_json(named), code and code.co_code, constants))
        else:
            text = self._expert.digest
        return hashlib.sha256(text.encode()).hexdigest()[:8]

    def _teacher(self, preset: Experiment) -> Path:
        """The latest finished run of the expert's preset in this environment. It is trained if there is none."""
        name = getattr(preset, "name", None) or "teacher"
        folder = _TEACHERS / f"{field_name(f'{name}-{self._setting.level}')}-{self._mark}"
        for path in sorted(folder.glob(f"*/{RESULT_NAME}"), key=lambda found: -found.stat().st_mtime):
            if (result := RESULT_FORMAT.read(path))["status"] == "finished":
                if result.get("passed") is False:
                    console.warn(f"The teacher {path.parent} missed its reward threshold. Give a better with --expert.")
                return path.parent
        console.say(f"The expert is the preset {name}, so that is trained first, and kept in {folder}.")
        teacher = preset.moved_to(self._setting.environment)
        return Path(teacher.improve(experiment_path=folder.parent, experiment_name=folder.name)["run_folder"])

    def prepare(self) -> None:
        console.say(f"The expert of the rounds is {self._expert.name}.")

    def default_dataset(self, path: Path) -> Path:
        """Each level and expert has a folder of its own inside `path`."""
        manifest = read_if_there(path := path / f"{field_name(self._setting.level)}-{self._mark}")
        if manifest and manifest.complete:
            source = self._setting.conditions | {"expert_share": 1 - self._agent.demonstration_noise}
            warn_if_outdated(path, manifest, source, self.frames)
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
        expert, source = self._expert, self._setting.conditions | {"seed": seed}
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
