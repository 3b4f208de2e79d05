"""What the best policy is put through when training ends. None of it has a say in which policy is best."""

import zlib

from coach_ext.core import console
from coach_ext.core.steps import EnvironmentEpisodes
from coach_ext.graph.evaluation import evaluate
from coach_ext.graph.run import Run
from coach_ext.graph.run_folder import TEST_FOLDER
from coach_ext.parameters.driving import DrivingSuite
from coach_ext.policy.saved import read_policy


def fresh_seed(seed: int) -> int:
    """For episodes that neither training nor evaluation has played."""
    return zlib.crc32(f"{seed}, test".encode())


def test_best_policy(run: Run) -> None:
    """In the preset's test suite, and against its reward threshold. With neither, the last evaluation is shown."""
    plan = run.plan
    suite = plan.driving.test_suite if plan.setting and not plan.contract.task else None
    if suite:
        _benchmark(run, suite)
    if plan.target.min_reward_threshold is not None:
        _judge(run, plan.target.min_reward_threshold)
    elif run.evaluation and not suite:
        run.evaluation.print_table()


def _benchmark(run: Run, suite: DrivingSuite) -> None:
    from coach_ext.driving.benchmark.runner import run_benchmark
    from coach_ext.driving.benchmark.tables import benchmark_tables
    from coach_ext.driving.drivers import policy_driver

    driver = policy_driver(str(run.folder), read_policy(run.folder))
    console.say(f"Testing the best policy, from step {run.progress.best_training_steps:,}, in {suite.town}.")
    result = run_benchmark(run.folder / TEST_FOLDER, suite, driver, run.plan.driving.backend, run.progress.seed)
    for table in benchmark_tables([result]):
        console.table(*table)


def _judge(run: Run, threshold: float) -> None:
    target, progress = run.plan.target, run.progress
    length, seed = EnvironmentEpisodes(target.test_episodes), fresh_seed(progress.seed)
    found = evaluate(run.plan, read_policy(run.folder), length, seed, run.folder, run.label, explores=False)
    console.say(f"The best policy, from step {progress.best_training_steps:,}, on fresh episodes: {found}.")
    most, needed = target.max_episodes_to_achieve_reward, progress.episodes_to_threshold
    in_time = most is None or (needed is not None and needed <= most)
    goal = f"the preset's threshold of {threshold:g}" + (f" within {most:,} episodes" if most else "")
    if passed := found.reward >= threshold and in_time:
        console.say(f"That meets {goal}.")
    else:
        console.warn(f"That misses {goal}. Train for longer, or with another --seed.")
    run.verdict = {
        "test_reward": found.reward,
        "reward_threshold": threshold,
        "episodes_to_threshold": needed,
        "passed": passed,
    }
