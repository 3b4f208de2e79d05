"""Recording in a Gymnasium or PettingZoo task, and finding the expert for it."""

import contextlib
import functools
from pathlib import Path

from coach_ext.core import console
from coach_ext.core.errors import InputError
from coach_ext.core.plain import to_json
from coach_ext.data.manifest import Manifest, read_if_there
from coach_ext.data.recorded import is_stored
from coach_ext.data.transitions import field_name
from coach_ext.data.writer import writing_dataset
from coach_ext.environments.copies import task_episodes
from coach_ext.environments.exploration import RandomActor
from coach_ext.environments.loop import Actor
from coach_ext.environments.task_recorder import Demonstrator, Expert, ScriptedActor
from coach_ext.graph.plan import Plan
from coach_ext.graph.prerequisites import mark_of, preset_mark, trained_run
from coach_ext.graph.recording import DEFAULT_SEED, Recorder, warn_if_outdated
from coach_ext.graph.task_setting import TaskSetting
from coach_ext.parameters.cloning import BCAgentParameters
from coach_ext.parameters.experiment import Experiment
from coach_ext.policy.saved import SavedPolicy, read_policy
from coach_ext.workers.pool import Pool

_EPISODES_PER_TASK = 8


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
        path = (
            trained_run(named, self._setting, "expert") if isinstance(named, Experiment) else Path(named).expanduser()
        )
        policy = self._setting.admit(str(path), read_policy(path), self._plan.contract)
        return Expert(f"the policy of {path}", policy.digest, lambda copies, random: policy.actor())

    @functools.cached_property
    def _mark(self) -> str:
        """Changes with the expert, and is known before a preset is trained."""
        if isinstance(named := self._named, Experiment):
            return preset_mark(named, self._setting)
        if not callable(named):
            return mark_of(self._expert.digest)
        code = getattr(named, "__code__", None)
        constants = [item for item in code.co_consts if isinstance(item, str | int | float)] if code else []
        return mark_of(repr((to_json(named), code and code.co_code, constants)))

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
        self,
        folder: Path,
        frames: int,
        seed: int,
        expert_share: float,
        pupil: Actor | None = None,
        pool: Pool | None = None,
    ) -> Manifest:
        demonstrator = Demonstrator(self._setting.copies, self._plan.pipelines, self._expert, expert_share, pupil)
        demonstrate = pool.spread(demonstrator, _EPISODES_PER_TASK) if pool else demonstrator
        source = self._setting.conditions | {"seed": seed, "driver": self._expert.digest, "expert_share": expert_share}
        with (
            writing_dataset(folder, demonstrator.fields(self._plan.contract.actions), source) as writer,
            console.progress("Recording", frames, writer.frames) as update,
        ):
            episodes = (item for item in task_episodes(seed, "recording") if not is_stored(writer, item.number))
            with contextlib.closing(demonstrate(episodes, seed, frames - writer.frames)) as played:
                while writer.frames < frames:
                    next(played).store(writer, frames)
                    update(writer.frames)
        return writer.manifest

    def record(self, folder: Path, frames: int, seed: int, pool: Pool | None = None) -> Manifest:
        return self._record(folder, frames, seed, 1 - self._agent.demonstration_noise, pool=pool)

    def record_round(
        self, folder: Path, frames: int, seed: int, pupil: SavedPolicy, name: str, expert_share: float
    ) -> None:
        self._record(folder, frames, seed, expert_share, pupil.actor())
