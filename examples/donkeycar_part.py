"""A Donkeycar part that drives with an exported policy. The car needs only NumPy and tflite-runtime, not coach-ext.

    coach -p Driving_BC --dataset my_tub
    coach export experiments/Driving_BC/<time> -o pilot.tflite

Copy this file and pilot.tflite to the car, and add the part in manage.py, where the Keras pilot would be:

    V.add(CoachPilot("pilot.tflite"), inputs=["cam/image_array"], outputs=["pilot/angle", "pilot/throttle"],
          run_condition="run_pilot")
"""

import numpy as np

try:  # Donkeycar installs this on a Raspberry Pi.
    from tflite_runtime.interpreter import Interpreter
except ImportError:
    try:  # LiteRT is its successor.
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:  # Donkeycar installs TensorFlow on a PC and on a Jetson.
        import tensorflow as tf

        Interpreter = tf.lite.Interpreter


class CoachPilot:
    def __init__(self, path):
        self._policy = Interpreter(model_path=str(path)).get_signature_runner()
        # Zeros stand for a speed that the car does not measure, the command "follow", and the state at the start.
        details = self._policy.get_input_details()
        self._inputs = {name: np.zeros(detail["shape"], detail["dtype"]) for name, detail in details.items()}

    def run(self, image):
        """Return the steering and the throttle for an RGB picture of the tub's size. A negative throttle brakes."""
        if image is None:  # The camera has not started yet.
            return 0.0, 0.0
        batch_of_one = np.asarray(image, np.uint8)[None]
        inputs = {**self._inputs, "forward_camera": batch_of_one}  # Donkeycar 4 runs on Python 3.7, without `|`.
        outputs = self._policy(**inputs)
        if "next_policy_state" in outputs:  # A policy with a memory gets it back at the next step.
            self._inputs["policy_state"] = outputs["next_policy_state"]
        steer, throttle, *brake_if_any = outputs["action"][0].tolist()
        return steer, throttle - sum(brake_if_any)
