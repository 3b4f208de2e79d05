"""Made-up recordings in the formats of other libraries. Each has two episodes of `frames` / 2.

Frame i has the state (i + 0.5, 0.25), the action (i / 100 - 0.4, 0.5), the reward i / 2, and pictures of shade 20 i.
"""

import gzip
import io
import json
import math
import uuid

import h5py
import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.data.recordings import FRAMES, write_picture


def values(frames=FRAMES):
    rows = np.arange(frames)
    return {
        "state": np.column_stack([rows + 0.5, rows * 0 + 0.25]).astype(np.float32),
        "action": np.column_stack([rows % 100 / 100 - 0.4, rows * 0 + 0.5]).astype(np.float32),
        "reward": rows / 2,
        "done": rows % (frames // 2) == frames // 2 - 1,
        "picture": np.broadcast_to((20 * rows % 256).astype(np.uint8)[:, None, None, None], (frames, 48, 64, 3)),
    }


def halves(frames):
    return enumerate(np.split(np.arange(frames), 2))


def write_video(path, pictures, fps=30):
    path.parent.mkdir(parents=True, exist_ok=True)
    encoder = imageio_ffmpeg.write_frames(
        str(path), (64, 48), fps=fps, quality=None, output_params=["-crf", "5", "-g", "3"]
    )
    encoder.send(None)
    for picture in pictures:
        encoder.send(picture.copy())
    encoder.close()


def _write_table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def _png(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def lerobot(folder, frames=FRAMES, version="v3.0", pictures="video"):
    made, key, half = values(frames), "observation.images.top", frames // 2
    features = {
        "observation.state": {"dtype": "float32", "shape": [2], "names": {"motors": ["hip", "knee"]}},
        "action": {"dtype": "float32", "shape": [2], "names": [["push", "pull"]]},
        key: {"dtype": pictures, "shape": [3, 48, 64], "names": ["channels", "height", "width"]},
        "next.reward": {"dtype": "float32", "shape": [1]},
        "next.success": {"dtype": "bool", "shape": [1]},
        "language": {"dtype": "string", "shape": [1]},
    }

    def table(rows):
        columns = {"observation.state": list(made["state"][rows]), "action": list(made["action"][rows])}
        columns |= {
            "next.reward": made["reward"][rows],
            "next.success": made["done"][rows],
            "language": ["go"] * len(rows),
        }
        columns |= {"episode_index": rows // half, "timestamp": np.float32(rows % half / 30)}
        return columns | ({key: list(map(_png, made["picture"][rows]))} if pictures == "image" else {})

    (folder / "meta").mkdir(parents=True)
    if version == "v3.0":
        paths = (
            "data/chunk-{chunk_index:03d}/file-{file_index:03d}",
            "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}",
        )
        _write_table(data := folder / "data/chunk-000/file-000.parquet", table(np.arange(frames)))
        write_video(folder / f"videos/{key}/chunk-000/file-007.mp4", made["picture"])
        listed = {"episode_index": [0, 1], "length": [half] * 2, "data/chunk_index": [0, 0], "data/file_index": [0, 0]}
        places = {"chunk_index": [0, 0], "file_index": [7, 7], "from_timestamp": [0, half / 30]}
        _write_table(
            folder / "meta/episodes/chunk-000/file-000.parquet",
            listed | {f"videos/{key}/{name}": own for name, own in places.items()},
        )
    else:
        paths = (
            "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}",
            "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}",
        )
        for number, rows in halves(frames):
            _write_table(data := folder / f"data/chunk-00{number}/episode_00000{number}.parquet", table(rows))
            write_video(folder / f"videos/chunk-00{number}/{key}/episode_00000{number}.mp4", made["picture"][rows])
        lines = (json.dumps({"episode_index": number, "length": half}) + "\n" for number in range(2))
        (folder / "meta/episodes.jsonl").write_text("".join(lines))
    info = {"codebase_version": version, "fps": 30, "total_episodes": 2, "chunks_size": 1, "features": features}
    (folder / "meta/info.json").write_text(
        json.dumps(info | {"data_path": f"{paths[0]}.parquet", "video_path": f"{paths[1]}.mp4"})
    )
    return data


def robomimic(folder, frames=FRAMES):
    folder.mkdir(exist_ok=True)
    made = values(frames)
    with h5py.File(folder / "demo.hdf5", "w") as file:
        for number, rows in halves(frames):
            arrays = {
                "actions": "action",
                "rewards": "reward",
                "dones": "done",
                "states": "state",
                "obs/eef_pos": "state",
            }
            for name, key in (arrays | {"next_obs/eef_pos": "state", "obs/agentview_image": "picture"}).items():
                file[f"data/demo_{9 + number}/{name}"] = made[key][rows]
        file["mask/valid"] = [b"demo_10"]
    return folder / "demo.hdf5"


def imitation(folder, frames=FRAMES):
    folder.mkdir(exist_ok=True)
    made = values(frames)
    seen = np.insert(made["state"], [frames // 2, frames], -1, axis=0)
    infos = np.array([{"unread": print}] * frames)
    np.savez_compressed(
        folder / "final.npz",
        obs=seen,
        acts=made["action"],
        rews=made["reward"],
        indices=[frames // 2],
        terminal=[True, False],
        infos=infos,
    )
    return folder / "final.npz"


def plain_npz(folder, frames=FRAMES):
    folder.mkdir(exist_ok=True)
    made = values(frames)
    np.savez(
        folder / "steps.npz",
        observations=made["state"],
        actions=made["action"],
        rewards=made["reward"],
        terminals=made["done"],
    )
    return folder / "steps.npz"


def rllib_parquet(folder, frames=FRAMES):
    made = values(frames)
    columns = {
        "eps_id": np.repeat(["a", "b"], frames // 2),
        "obs": list(made["state"]),
        "actions": np.arange(frames) % 3,
    }
    _write_table(folder / "0.parquet", columns | {"rewards": made["reward"], "terminateds": made["done"]})
    return folder / "0.parquet"


def jetracer(folder, frames=FRAMES, category="apex"):
    for index in range(frames):
        path = folder / category / f"{16 - 2 * (index % 8)}_3_{uuid.UUID(int=index << 96, version=1)}.jpg"
        write_picture(path, 20 * index % 256)
    return path


def _write_record(path, record):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(record, indent=4).encode(), mtime=0))
    return path


def carla_garage(folder, frames=FRAMES, per_route=FRAMES // 2):
    """The route is a straight line, 3 to the right for each 4 ahead. The expert stops in each route's last frame."""
    for index in range(frames):
        route, number = folder / f"Town01_route{index // per_route}", index % per_route
        write_picture(route / "rgb" / f"{number:04}.jpg", 20 * index % 256, (8, 32))
        record = {
            "pos_global": [index, 7.0],
            "theta": 0.5,
            "speed": 3.0,
            "target_speed": 8.0,
            "target_point": [20.0, -4.0],
        }
        record |= {
            "route": [[-0.3, 0.0], *([0.8 * step, 0.6 * step] for step in range(1, 15))],
            "command": 1 + index % 6,
        }
        record |= {
            "steer": index % 8 / 10 - 0.4,
            "throttle": 0.5,
            "brake": number == per_route - 1,
            "control_brake": number == 0,
        }
        path = _write_record(route / "measurements" / f"{number:04}.json.gz", record)
        _write_record(route / "results.json.gz", {"scores": {"score_composed": 100}})
    return path


def bench2drive(folder, frames=FRAMES, per_route=FRAMES // 2):
    """The car drives along y, 3 m a frame. The target lies 10 m ahead and 2 m towards -x, which is to its right.

    Each clip has one record more than it has frames, which holds the last frame's action.
    """
    for route, number in np.ndindex(frames // per_route, per_route + 1):
        clip = folder / f"Accident_Town03_Route{route}_Weather1"
        index = route * per_route + number
        for offset, view in enumerate(("front", "front_left", "back")):
            write_picture(
                clip / "camera" / f"rgb_{view}" / f"{number:05}.jpg", (20 * index + 4 * offset) % 256, (9, 16)
            )
        record = {
            "x": 5.0,
            "y": 3.0 * number,
            "theta": math.pi,
            "speed": 3.0,
            "x_command_far": 3.0,
            "y_command_far": 3.0 * number + 10,
        }
        record |= {
            "steer": (index - 1) % 8 / 10 - 0.4,
            "throttle": 0.5,
            "brake": 0.0,
            "command_near": 1 + index % 6,
            "command_far": 4,
        }
        if number == 1:
            box = {"class": "ego_vehicle", "location": [5.0, 3.0, 0.1], "rotation": [0, 0, 90.0]}
            record |= {"x": 5.7, "theta": math.nan, "bounding_boxes": [box]}
        path = _write_record(clip / "anno" / f"{number:05}.json.gz", record)
    return path
