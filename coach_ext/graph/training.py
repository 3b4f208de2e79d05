"""A training run from start to end: its data and first weights, the schedule, and what follows it."""

from collections.abc import Sequence
from typing import Any

from coach_ext.agents.demonstrations import SIDE_CAMERAS, Admixture, Demonstrations
from coach_ext.agents.diagnosis import diagnose
from coach_ext.core import console
from coach_ext.graph.checkpoints import Progress
from coach_ext.graph.datasets import find_dataset, mixed_datasets
from coach_ext.graph.export import export
from coach_ext.graph.plan import Plan
from coach_ext.graph.run import RunOptions, open_run
from coach_ext.graph.run_folder import DIAGNOSIS_NAME, EXPORT_NAME
from coach_ext.graph.start import find_start, load_start
from coach_ext.graph.trainer import Trainer
from coach_ext.policy.saved import read_policy


def train(plan: Plan, options: RunOptions) -> dict[str, Any]:
    start, mixed = find_start(plan, options.restore), mixed_datasets(plan)
    progress = start.restored.progress if start.restored else Progress(0)
    progress.seed = progress.seed if options.seed is None else options.seed
    store = find_dataset(plan, options.preset)
    sides = {name: plan.pipelines[name] for name in SIDE_CAMERAS if plan.agent.memory.side_camera_share}

    def demonstrations(rounds: Sequence[Admixture]) -> Demonstrations:
        return Demonstrations(
            store,
            plan.batch_pipelines,
            plan.contract.actions,
            plan.agent,
            progress.seed,
            admixtures=[*mixed, *rounds],
            side_cameras=sides,
        )

    data = demonstrations([])

    from coach_ext.agents.cil import CILLearner  # Only now, so that no mistake waits for TensorFlow to load.

    network, command_key = plan.agent.network_wrappers["main"], plan.agent.memory.state_key_with_the_class_index
    learner = CILLearner(network, plan.layout, plan.batch_spaces, command_key, progress.seed)
    load_start(start, learner, plan)
    with open_run(plan, options, progress) as run:
        trainer = Trainer(run, learner, data, demonstrations, options)
        if start.restored and start.path:
            trainer.carry_over(start.restored, start.path)
        console.say(
            f"Training {plan.layout.trainable_weights:,} weights on {data.training_frames:,} frames "
            f"of {', '.join(str(item.folder) for item in (store, *(part.store for part in mixed)))}, in {run.folder}."
        )
        trainer.follow_schedule()
        if diagnosis := diagnose(data, read_policy(run.folder)):
            diagnosis.write(run.folder / DIAGNOSIS_NAME)
        if options.export:
            export(run.folder, run.folder / EXPORT_NAME)
        run.test()
        return run.finish()
