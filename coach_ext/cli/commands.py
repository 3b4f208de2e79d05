"""The subcommands, each with what it does. Its module has the same name."""

COMMANDS = {
    "check": "validate a preset, and print its filters, shapes and size",
    "convert": "turn a recording into a dataset",
    "collect": "record the expert or a policy into a dataset",
    "inspect": "show what is in a dataset, and what looks wrong",
    "benchmark": "run CoRL2017, NoCrash, the Leaderboard's routes or your own suite",
    "watch": "see a driver live, or an episode of a benchmark again",
    "replay": "let a driver steer through the pictures of a recording",
    "sweep": "tune a preset's fields on Ray",
    "export": "write a policy as ONNX, Keras or TensorFlow Lite files",
    "compare": "compare experiments over their seeds",
    "report": "make one HTML page of runs and benchmarks",
    "serve": "serve the built-in simulator to CARLA's clients and evaluators",
    "doctor": "check the set-up, and try a backend",
}
