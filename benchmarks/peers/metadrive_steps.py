"""MetaDrive 0.3.0.1, with its rule-based driver at the wheel, and one camera or no sensor.

That is the last version whose package includes its models and textures. Its camera needs an X server, such as Xvfb.
"""

import json
import sys
import time

from metadrive.envs.metadrive_env import MetaDriveEnv
from metadrive.policy.idm_policy import IDMPolicy

#: The driver ignores it.
_NO_ACTION = (0.0, 0.0)


def main() -> None:
    job = json.loads(sys.argv[1])
    # Its default observation has a LiDAR of one layer, which is switched off.
    sensors: dict[str, object] = {"lidar": {"num_lasers": 0, "distance": 50}}
    if job["camera"]:
        sensors |= {"rgb_camera": tuple(job["camera"]), "stack_size": 1}
    settings = {
        "agent_policy": IDMPolicy,
        "start_seed": job["seed"],
        "vehicle_config": sensors,
        "image_observation": bool(job["camera"]),
        "rgb_clip": False,
        "show_interface": False,
        "window_size": (1, 1),  # It would otherwise draw a large view from behind the car as well.
    }
    environment = MetaDriveEnv(settings)
    environment.reset()
    for _ in sys.stdin:
        began = time.perf_counter()
        count = 0
        while time.perf_counter() - began < job["seconds"]:
            _, _, is_over, _ = environment.step(_NO_ACTION)
            count += 1
            if is_over:
                environment.reset()
        print(count / (time.perf_counter() - began), flush=True)


if __name__ == "__main__":
    main()
