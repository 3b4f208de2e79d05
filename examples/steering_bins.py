"""A driving head of one's own, which classifies the steering into bins: `coach -p examples/steering_bins.py -onnx`."""

import numpy as np

import coach_ext as coach
from coach_ext import ops


class SteeringBins(coach.Head):
    """Its outputs are a logit for each bin of the steering, and then the throttle and the brake."""

    bins: int = 31
    pedal_weight: float = 4.0

    def centres(self):
        """Return the steering of each bin. The bins lie closest round 0, where small corrections keep the lane."""
        even = np.linspace(-1, 1, self.bins, dtype=np.float32)
        return even * np.abs(even)

    def targets(self):
        return {"controls": coach.Target("action")}

    def output_size(self, spaces):
        return self.bins + 2

    def losses(self, outputs, targets, spaces):
        """Return each frame's loss, as (batch,), from outputs of (batch, bins + 2)."""
        logits = outputs[:, : self.bins]
        pedals = outputs[:, self.bins :]
        recorded_steering = targets["controls"][:, :1]
        recorded_pedals = targets["controls"][:, 1:]
        nearest_bin = ops.argmin(ops.abs(recorded_steering - self.centres()), axis=1)
        steering_loss = ops.sparse_categorical_crossentropy(nearest_bin, logits, from_logits=True)
        pedal_loss = ops.sum(self.penalty(pedals - recorded_pedals), axis=1)
        return steering_loss + self.pedal_weight * pedal_loss

    def predict(self, outputs, spaces):
        """Return the action, as (batch, 3). Its steering is the mean of the bins, weighted by their probabilities."""
        probabilities = ops.softmax(outputs[:, : self.bins])
        steering = ops.sum(probabilities * self.centres(), axis=1, keepdims=True)
        pedals = outputs[:, self.bins :]
        return {"action": ops.concatenate([steering, pedals], axis=1)}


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
