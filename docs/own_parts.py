"""A preset with a filter, a head and an agent of its own. Run it with `coach -p docs/own_parts.py`."""

import numpy as np

import coach_ext as coach


class Squash(coach.ObservationFilter):
    """Brings each number into -1 to 1. Fields are declared as in a dataclass, and are checked and saved."""

    scales: list[float]

    def output_space(self, space):
        return space

    def apply(self, batch, space):
        return np.tanh(batch / self.scales).astype(space.dtype)


class BoundedQHead(coach.QHeadParameters):
    """No state is worth less than nothing, or more than `most`."""

    most: float = 60.0

    def activate(self, outputs):
        from keras import ops  # Here, so that `coach check` and `load_policy` need not wait for TensorFlow.

        return self.most * ops.sigmoid(outputs)


class ExpectedSarsa(coach.CustomAgentParameters):
    """Learns the value of a policy that goes on exploring with the chance `epsilon`."""

    epsilon: float = 0.05

    def loss(self, network, target, batch):
        from keras import ops

        after = target(batch.next_observations)["q"]
        expected = (1 - self.epsilon) * ops.max(after, axis=1) + self.epsilon * ops.mean(after, axis=1)
        wanted = batch.rewards + self.algorithm.discount * ops.where(batch.terminated, 0.0, expected)
        values = network(batch.observations)["q"]
        return ops.square(ops.sum(values * ops.one_hot(batch.actions, values.shape[1]), axis=1) - wanted)


network = coach.NetworkParameters(
    input_embedders_parameters={"observation": coach.InputEmbedderParameters(scheme=[coach.Dense(64)])},
    middleware_parameters=coach.FCMiddlewareParameters(scheme=[coach.Dense(64)]),
    heads_parameters=[BoundedQHead()],
    batch_size=128,
    learning_rate=0.001,
)

agent_params = ExpectedSarsa(network_wrappers={"main": network})
agent_params.input_filter.add_observation_filter("observation", "squash", Squash([2.4, 2.0, 0.2, 2.0]))
agent_params.algorithm.discount = 0.98
agent_params.algorithm.num_steps_between_copying_online_weights_to_target = coach.TrainingSteps(50)
agent_params.exploration.epsilon_schedule = coach.LinearSchedule(1.0, 0.05, 8000)

schedule_params = coach.ScheduleParameters(
    improve_steps=coach.TrainingSteps(10_000),
    steps_between_evaluation_periods=coach.TrainingSteps(500),
    stop_at_reward=200,
)

graph_manager = coach.BasicRLGraphManager(
    agent_params, coach.GymEnvironmentParameters("CartPole-v1", num_envs=4), schedule_params
)
