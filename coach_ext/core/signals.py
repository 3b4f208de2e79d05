"""The names of a run's signals, which are Coach's where it has them. They head the columns of the curve."""

STEP = "Training Iter"
LOSS = "Loss"
LEARNING_RATE = "Learning Rate"
GRADIENT_NORM = "Grads (unclipped)"
EVALUATION_REWARD = "Evaluation Reward"
FITNESS = "Evaluation Fitness"
SUCCESS_RATE = "Success Rate"
VALIDATION_ERROR = "Validation Error"
CONSTANT_ERROR = "Constant Error"
INTERVENTIONS = "Interventions per km"
MEAN_LOSS = f"{LOSS}/Mean"

#: Signals by name.
Row = dict[str, float]
EPISODE_LENGTH = "Episode Length"
TRAINING_REWARD = "Training Reward"
