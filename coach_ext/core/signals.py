"""The names of a run's signals, which are Coach's where it has them. They head the columns of the curve."""

STEP = "Training Iter"
LOSS, LEARNING_RATE, GRADIENT_NORM = "Loss", "Learning Rate", "Grads (unclipped)"
EVALUATION_REWARD, FITNESS, SUCCESS_RATE = "Evaluation Reward", "Evaluation Fitness", "Success Rate"
VALIDATION_ERROR, CONSTANT_ERROR = "Validation Error", "Constant Error"
INTERVENTIONS = "Interventions per km"
MEAN_LOSS = f"{LOSS}/Mean"

#: Signals by name.
Row = dict[str, float]
