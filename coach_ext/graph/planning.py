"""Checks a preset as a whole, and makes its plan."""

from coach_ext.core.declared import Declared
from coach_ext.core.steps import TrainingSteps
from coach_ext.graph.plan import Inputs, Plan, refuse_wishes
from coach_ext.parameters.agent import AgentParameters, CILAgentParameters, RoundParameters
from coach_ext.parameters.cloning import BCAgentParameters
from coach_ext.parameters.driving import CarlaEnvironmentParameters
from coach_ext.parameters.evolution import NESAgentParameters
from coach_ext.parameters.schedule import PresetValidationParameters, ScheduleParameters
from coach_ext.parameters.tasks import GymEnvironmentParameters
from coach_ext.parameters.visualization import VisualizationParameters

Environment = CarlaEnvironmentParameters | GymEnvironmentParameters | None


def make_plan(
    agent: AgentParameters, environment: Environment, schedule: ScheduleParameters,
    visualization: VisualizationParameters, target: PresetValidationParameters,
) -> Plan:  # fmt: skip
    """The parameters are valid one by one."""
    if not environment and isinstance(agent, CILAgentParameters | BCAgentParameters):
        _check_nothing_acts(agent, schedule, visualization, target)
    if isinstance(agent, NESAgentParameters):
        _check_only_candidates_play(environment, schedule)
    inputs = _inputs(agent, environment, schedule, visualization)
    seen = inputs.network_layout.inputs if inputs.network_layout else ()
    if getattr(agent, "augmentation", None) and not any(inputs.pipelines[name].frame.is_colour_image for name in seen):
        raise agent.error("augmentation", "the network takes no colour image for it to change. Use None.")
    if not agent.algorithm.num_consecutive_playing_steps.num_steps and not isinstance(agent, NESAgentParameters):
        for name in ("improve_steps", "steps_between_evaluation_periods"):
            if not isinstance(getattr(schedule, name), TrainingSteps):
                raise schedule.error(name, "this agent does not play while it trains. Count in TrainingSteps.")
    return Plan(**vars(inputs), agent=agent, schedule=schedule, visualization=visualization, target=target)


def _inputs(
    agent: AgentParameters,
    environment: Environment,
    schedule: ScheduleParameters,
    visualization: VisualizationParameters,
) -> Inputs:
    """Each kind is imported when it is needed: the town takes seconds to load."""
    in_town = isinstance(environment, CarlaEnvironmentParameters)
    if isinstance(agent, CILAgentParameters) or (isinstance(agent, NESAgentParameters) and in_town):
        if isinstance(environment, GymEnvironmentParameters):
            raise agent.error("", "it drives, in CarlaEnvironmentParameters. Elsewhere, use BCAgentParameters.")
        from coach_ext.graph.driving_plan import driving_inputs

        return driving_inputs(agent, environment, visualization)
    if isinstance(environment, CarlaEnvironmentParameters):
        raise agent.error("", "only CIL, DAgger and NES drive in CarlaEnvironmentParameters. Use CILAgentParameters.")
    from coach_ext.graph.task_plan import task_inputs

    return task_inputs(agent, environment, schedule, visualization)


def _check_only_candidates_play(environment: Environment, schedule: ScheduleParameters) -> None:
    wishes: list[tuple[Declared, str, object, str]] = [
        (schedule, "heatup_steps", schedule.heatup_steps.num_steps, "Leave it out")
    ]
    if isinstance(environment, GymEnvironmentParameters):
        wishes.append((environment, "num_envs", environment.num_envs > 1, "Use episodes_per_candidate, or -n"))
    refuse_wishes(wishes, "in evolution only the candidates play")


def _check_nothing_acts(
    agent: CILAgentParameters | BCAgentParameters, schedule: ScheduleParameters,
    visualization: VisualizationParameters, target: PresetValidationParameters,
) -> None:  # fmt: skip
    playing = agent.algorithm.num_consecutive_playing_steps
    wishes: list[tuple[Declared, str, object, str]] = [
        (schedule, "evaluation_steps", schedule.evaluation_steps.num_steps, "Use EnvironmentEpisodes(0)"),
        (schedule, "heatup_steps", schedule.heatup_steps.num_steps, "Leave it out"),
        (agent.algorithm, "num_consecutive_playing_steps", playing.num_steps, "Leave it out"),
        (agent.memory, "default_dataset_path", agent.memory.default_dataset_path, "Use load_memory_from_file_path"),
        (agent, "", isinstance(agent, RoundParameters), "Use CILAgentParameters or BCAgentParameters"),
        (agent, "expert", getattr(agent, "expert", None), "Leave it out"),
        (target, "min_reward_threshold", target.min_reward_threshold is not None, "Leave it out"),
        (visualization, "", visualization.films, "Switch the videos off"),
        (visualization, "", visualization.render or visualization.verbosity == "high", "Leave -r and -v out"),
    ]
    refuse_wishes(wishes, "this needs an environment, and the preset has none")
