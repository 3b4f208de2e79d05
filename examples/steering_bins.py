"""A driving head of one's own, which classifies the steering into bins: `coach -p examples/steering_bins.py -onnx`."""

import numpy as np

import coach_ext as coach
from coach_ext import ops


class SteeringBins(coach.Head):
    """Its outputs are a logit for each bin of the steering, and then the throttle and the brake."""

    bins: int = 31
    pedal_weight: float = 4.0

    def centres(self):
        """They lie closest round 0, where small corrections keep the lane."""
        even = np.linspace(-1, 1, self.bins, dtype=np.float32)
        return even * np.abs(even)

    def targets(self):
        return {"controls": coach.Target("action")}

    def output_size(self, spaces):
        return self.bins + 2

    def losses(self, outputs, targets, spaces):
        steering, pedals = targets["controls"][:, :1], targets["controls"][:, 1:]
        nearest = ops.argmin(ops.abs(steering - self.centres()), axis=1)
        surprise = ops.sparse_categorical_crossentropy(nearest, outputs[:, : self.bins], from_logits=True)
        return surprise + self.pedal_weight * ops.sum(self.penalty(outputs[:, self.bins :] - pedals), axis=1)

    def predict(self, outputs, spaces):
        steering = ops.sum(ops.softmax(outputs[:, : self.bins]) * self.centres(), axis=1, keepdims=True)
        return {"action": ops.concatenate([steering, outputs[:, self.bins :]], axis=1)}


# All else is the quick start's, on a shorter schedule and tested in the training town.
STEPS = 3000
graph_manager = coach.load_preset("CARLA_CIL_Lite")
graph_manager.name = "steering_bins"
graph_manager.schedule_params.improve_steps = coach.TrainingSteps(STEPS)
graph_manager.env_params.test_suite = None

network = graph_manager.agent_params.network_wrappers["main"]
network.learning_rate = coach.CosineSchedule(0.002, 0.00002, STEPS, warm_up_steps=100)
# Four copies make a branch for each command: follow, left, right and straight.
network.heads_parameters[0] = SteeringBins(scheme=[coach.Dense(64)], num_output_head_copies=4, loss_weight=0.25)
