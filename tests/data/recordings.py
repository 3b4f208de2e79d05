"""Small made-up recordings. Frame i is a picture of shade 20 i, with steering i / 10 - 0.4 and throttle 0.5."""

import base64
import json
import pickle
import sys
import types
from collections import deque
from unittest import mock

import lz4.frame
import numpy as np
from PIL import Image

from tests.support import coach

FRAMES = 8


def steering(index):
    return round(index / 10 - 0.4, 2)


def write_picture(path, shade, size=(12, 16)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((*size, 3), shade, np.uint8)).save(path)


def inspect(path="out"):
    return json.loads(coach("inspect", path, "--json").output)


def udacity_rows(folder, prefix="/home/someone/data/IMG/"):
    """Writes the pictures, and returns the log's cells."""
    rows = []
    for index in range(FRAMES):
        names = [f"{camera}_{index}.jpg" for camera in ("center", "left", "right")]
        for offset, name in enumerate(names):
            write_picture(folder / "IMG" / name, 20 * index + 4 * offset)
        rows.append([*(prefix + name for name in names), f"{steering(index):g}", "0.5", "0", f"{10 + index}.12345"])
    return rows


def udacity(folder):
    (folder / "driving_log.csv").write_text("".join(",".join(row) + "\n" for row in udacity_rows(folder)))
    return folder / "driving_log.csv"


def _donkey_record(index, picture):
    return {"cam/image_array": picture, "user/angle": steering(index), "user/throttle": 0.5, "user/mode": "user"}


def tub_v1(folder, deleted=()):
    for index in range(FRAMES):
        write_picture(folder / (name := f"{index + 7}_cam-image_array_.jpg"), 20 * index)
        (folder / f"record_{index + 7}.json").write_text(json.dumps(_donkey_record(index, name)))
    (folder / "exclude.json").write_text(json.dumps([index + 7 for index in deleted]))
    return folder / "record_9.json"


def tub_v2(folder, deleted=()):
    lines = []
    for index in range(FRAMES):
        write_picture(folder / "images" / (name := f"{index}_cam_image_array_.jpg"), 20 * index)
        lines.append(json.dumps({"_index": index, **_donkey_record(index, name)}) + "\n")
    (folder / "catalog_9.catalog").write_text("".join(lines[:5]))
    (folder / "catalog_10.catalog").write_text("".join(lines[5:]))
    (folder / "manifest.json").write_text("[]\n[]\n{}\n{}\n" + json.dumps({"deleted_indexes": list(deleted)}))
    return folder / "catalog_9.catalog"


def long_tub(folder, frames=600):
    """At 20 frames a second, steering towards a stripe that swings from side to side."""
    folder.mkdir()
    for index in range(frames):
        angle, picture = 0.5 * np.sin(index / 15), np.full((120, 160, 3), 60, np.uint8)
        picture[:, round(75 + 100 * angle) :][:, :10] = 255
        Image.fromarray(picture).save(folder / (name := f"{index}_cam-image_array_.jpg"))
        record = _donkey_record(0, name) | {"user/angle": angle, "milliseconds": 50 * index}
        (folder / f"record_{index}.json").write_text(json.dumps(record))


def coiltraine(folder):
    for index in range(FRAMES):
        episode = folder / f"episode_{index // 4:05}"
        write_picture(episode / f"CentralRGB_{index % 4:05}.png", 20 * index, (88, 200))
        record = {
            "steer": steering(index),
            "steer_noise": 0.9,
            "throttle": 0.5,
            "brake": 0,
            "directions": 2.0 + index % 4,
        }
        record["playerMeasurements"] = {"forwardSpeed": index} if index else {}
        (episode / f"measurements_{index % 4:05}.json").write_text(json.dumps(record))
    return episode / "measurements_00001.json"


def coach_pickle(folder, root="transitions", protocol=4, package="rl_coach."):
    """Two episodes of four stacked frames, under classes that have Coach's names while they are pickled."""
    modules = {}

    def instance(path, **state):
        module, _, name = f"{package}{path}".rpartition(".")
        for depth in range(module.count(".") + 1):
            modules.setdefault(parent := module.rsplit(".", depth)[0], types.ModuleType(parent))
        made = vars(modules[module]).setdefault(name, type(name, (), {"__module__": module}))()
        vars(made).update(state)
        return made

    steps = []
    for index in range(FRAMES):
        history = deque([np.full((3, 4), 20 * index + offset, np.uint8) for offset in (0, 1)], 2)
        stack = instance("filters.observation.observation_stacking_filter.LazyStack", history=history, axis=-1)
        state = {"observation": stack, "measurements": np.array([index], ">f8")}
        fields = {"_action": np.int64(index % 3), "_reward": index / 2, "_game_over": index % 4 == 3, "info": {}}
        steps.append(instance("core_types.Transition", _state=state, _next_state=state, **fields))
    episodes = [instance("core_types.Episode", transitions=part) for part in (steps[:4], steps[4:], [])]
    memory = instance("memories.episodic.episodic_experience_replay.EpisodicExperienceReplay", _buffer=episodes)
    folder.mkdir(exist_ok=True)
    with mock.patch.dict(sys.modules, modules):
        content = pickle.dumps({"transitions": steps, "episodes": episodes, "memory": memory}[root], protocol)
    (folder / "replay_buffer.p").write_bytes(content)
    return folder / "replay_buffer.p"


def coach_csv(folder):
    rows = [f"{index % 3},{index // 4},{index / 2},{index % 4},{index}.5,0.25" for index in range(FRAMES)]
    header = "action,episode_id,reward,transition_number,state_feature_0,state_feature_1"
    folder.mkdir(exist_ok=True)
    (folder / "steps.csv").write_text("\n".join([header, *rows, ",1,,,9.5,0.25", ""]))
    return folder / "steps.csv"


def rllib(folder):
    """The first episode runs on into the second line, whose observations are compressed."""
    lines = []
    for rows in np.split(np.arange(FRAMES), [3]):
        observations = np.column_stack([rows + 0.5, rows * 0 + 0.25]).astype(np.float32)
        packed = base64.b64encode(lz4.frame.compress(pickle.dumps(observations, 5))).decode()
        batch = {"type": "SampleBatch", "obs": packed if rows[0] else observations.tolist()}
        columns = {"actions": rows % 3, "rewards": rows / 2, "eps_id": rows // 4, "terminateds": rows % 4 == 3}
        lines.append(json.dumps(batch | {name: values.tolist() for name, values in columns.items()}) + "\n")
    folder.mkdir(exist_ok=True)
    (folder / "output.json").write_text("".join(lines))
    return folder / "output.json"
