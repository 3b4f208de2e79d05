"""Each row of a LeRobot dataset gets its own picture, or its episode is skipped for the true cause."""

import io
import json
import subprocess
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from coach_ext import convert
from coach_ext.data.dataset import Store
from tests.data.test_todays_formats import SHORT, columns, lengths, shades
from tests.data.todays_recordings import write_video
from tests.support import coach, refusal, train

CAMERA = "observation.images.top"
ROWS = 5
STEPS = np.arange(ROWS)
STAMPS_S = STEPS / 10
#: The shade of a picture is its number times this.
SHADE = 10


def write_table(path: str, table: dict) -> None:
    Path("robot", path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), Path("robot", path))


def rows(episode: int, stamps_s: np.ndarray = STAMPS_S) -> dict:
    return {
        "action": np.float32(10 * episode + STEPS),
        "observation.state": np.float32(STEPS),
        "episode_index": np.full(ROWS, episode),
        "frame_index": STEPS,
        "timestamp": np.float32(stamps_s),
    }


def write_info(episodes: int, features: dict, **entries: object) -> None:
    number = {"dtype": "float32", "shape": [1]}
    info = {
        "codebase_version": "v2.1",
        "fps": 10,
        "total_episodes": episodes,
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
        "features": {"action": number, "observation.state": number, **features},
    }
    Path("robot/meta").mkdir(parents=True, exist_ok=True)
    Path("robot/meta/info.json").write_text(json.dumps(info | entries))


def write_clip(name: int, numbers: range, fps: int = 10) -> None:
    pictures = [np.full((48, 64, 3), SHADE * number, np.uint8) for number in numbers]
    write_video(Path(f"robot/videos/{CAMERA}/{name}.mp4"), pictures, fps)


def write_v2(stamps_s: np.ndarray, picture_count: int, fps: int = 10) -> None:
    """Write a sound episode, and one with these stamps whose pictures are numbered from 10."""
    write_info(2, {CAMERA: {"dtype": "video", "shape": [48, 64, 3]}})
    write_table("data/0.parquet", rows(0))
    write_table("data/1.parquet", rows(1, stamps_s))
    write_clip(0, range(ROWS))
    write_clip(1, range(10, 10 + picture_count), fps)


def picture_numbers() -> list[int]:
    return np.rint(shades(columns()[CAMERA]) / SHADE).astype(int).tolist()


@pytest.mark.parametrize(
    ("stamps_s", "picture_count", "fps", "expected"),
    [
        (STAMPS_S + 0.5, 5, 10, STEPS),
        (STAMPS_S + 0.1, 5, 10, STEPS),
        (STAMPS_S / 3, 5, 10, STEPS),
        (STAMPS_S * 1.4, 5, 10, STEPS),
        (STAMPS_S * 0, 5, 10, STEPS),
        (STAMPS_S, 5, 30, STEPS),
        (STAMPS_S, 7, 10, STEPS),
        (STAMPS_S + 0.2, 8, 10, STEPS + 2),
        (STAMPS_S, 10, 20, STEPS * 2),
    ],
)
def test_a_certain_pairing_is_converted(stamps_s, picture_count, fps, expected):
    write_v2(stamps_s, picture_count, fps)
    assert not convert("robot", "out")["skipped"]
    assert picture_numbers() == [*STEPS, *(10 + expected)]


@pytest.mark.parametrize(
    ("stamps_s", "picture_count", "cause"),
    [
        (STAMPS_S, 4, "4 pictures for 5 rows"),
        (STAMPS_S / 3, 7, "do not name one picture each"),
        (STAMPS_S * 2, 6, "do not name one picture each"),
        (STAMPS_S + 0.5, 12, "run on from the episode before"),
    ],
)
def test_an_uncertain_pairing_costs_its_episode(stamps_s, picture_count, cause):
    write_v2(stamps_s, picture_count)
    (skipped,) = convert("robot", "out")["skipped"]
    assert "episode 1" in skipped["file"]
    assert cause in skipped["reason"]
    assert picture_numbers() == [*STEPS]


@pytest.mark.parametrize(
    ("starts_s", "ends_s", "picture_count", "fps", "expected"),
    [
        ([0, 0.3], [0.3, 0.8], 8, 10, [3, 4, 5, 6, 7]),
        ([0, 0.3], [0.5, 0.8], 8, 10, [3, 4, 5, 6, 7]),
        ([0, 0.7], [0.7, 1.2], 12, 10, [0, 1, 2, 3, 4, 7, 8, 9, 10, 11]),
        ([0, 0.5], [0.5, 1.0], 10, 30, list(range(10))),
        ([0, 0.2], [0.2, 0.4], 10, 25, list(range(10))),
    ],
)
def test_no_episode_takes_a_picture_of_the_next_clip(starts_s, ends_s, picture_count, fps, expected):
    camera = {CAMERA: {"dtype": "video", "shape": [48, 64, 3]}}
    write_info(2, camera, codebase_version="v3.0", video_path="videos/{video_key}/{file_index}.mp4")
    for episode in range(2):
        write_table(f"data/{episode}.parquet", rows(episode))
    places = {"file_index": [0, 0], "from_timestamp": starts_s, "to_timestamp": ends_s}
    listed = {f"videos/{CAMERA}/{name}": values for name, values in places.items()}
    write_table("meta/episodes/0.parquet", {"episode_index": [0, 1], **listed})
    write_clip(0, range(picture_count), fps)
    convert("robot", "out")
    assert picture_numbers() == expected


@pytest.mark.parametrize(
    ("template", "second"),
    [
        ("chunk-{chunk_index:03d}/episode_{episode_index:06d}", "chunk-001/episode_000001"),
        ("chunk-{episode_chunk}/file-{file_index:03d}", "chunk-1/file-000"),
        ("train-{episode_index:05d}-of-{total_episodes:05d}", "train-00001-of-00002"),
    ],
)
def test_the_keys_of_path_templates(template, second):
    write_info(2, {}, chunks_size=1, data_path=f"{template}.parquet")
    first = template.format(chunk_index=0, episode_chunk=0, episode_index=0, file_index=0, total_episodes=2)
    write_table(f"{first}.parquet", rows(0))
    write_table(f"{second}.parquet", rows(1))
    convert("robot", "out")
    assert lengths() == [ROWS, ROWS]


def test_an_unknown_key_of_a_template_is_named():
    write_info(1, {}, data_path="{shard}.parquet")
    assert "the unknown key shard" in refusal("convert", "robot", "-o", "out")


DEPTHS_M = np.random.default_rng(0).uniform(0.4, 0.9, (ROWS, 64, 64, 1))


def write_depth_video(pixel_format: str) -> None:
    shares = np.log((DEPTHS_M + 2) / 2.1) / np.log(7 / 2.1)
    planes = np.rint(4095 * shares).astype("<u2").reshape(ROWS, -1)
    if pixel_format.startswith("yuv"):
        planes = np.pad(planes, [(0, 0), (0, planes.shape[1] // 2)], constant_values=2048)
    path = Path(f"robot/videos/{CAMERA}/0.mp4")
    path.parent.mkdir(parents=True)
    source = ["-f", "rawvideo", "-pix_fmt", pixel_format, "-s", "64x64", "-r", "10", "-i", "-"]
    encoding = ["-c:v", "libx265", "-g", "1", "-x265-params", "lossless=1"]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *source, *encoding, str(path)]
    subprocess.run(command, input=planes.tobytes(), capture_output=True, check=True)


@pytest.mark.parametrize("pixel_format", ["gray12le", "yuv420p12le"])
def test_a_depth_video_becomes_metres(pixel_format):
    settings = {"is_depth_map": True, "video.depth_min": 0.1, "video.depth_max": 5, "video.shift": 2}
    write_info(1, {CAMERA: {"dtype": "video", "shape": [64, 64, 1], "info": settings}})
    write_table("data/0.parquet", rows(0))
    write_depth_video(pixel_format)
    convert("robot", "out")
    np.testing.assert_allclose(columns()[CAMERA], DEPTHS_M, atol=1e-3)
    space = Store(Path("out")).fields[CAMERA]
    assert (space.kind, space.units) == ("image", ("m",))


def write_depth_pictures(depths: np.ndarray) -> None:
    write_info(2, {CAMERA: {"dtype": "image", "shape": [64, 64, 1], "info": {"is_depth_map": True}}})
    cells = []
    for depth in depths:
        file = io.BytesIO()
        Image.fromarray(depth[..., 0]).save(file, "TIFF")
        cells.append({"bytes": file.getvalue()})
    for episode in range(2):
        write_table(f"data/{episode}.parquet", rows(episode) | {CAMERA: cells})


@pytest.mark.parametrize("depths", [np.float32(DEPTHS_M), np.uint16(np.rint(1000 * DEPTHS_M))])
def test_depth_in_tiff_files_becomes_metres(depths):
    write_depth_pictures(depths)
    convert("robot", "out", compress=True)
    np.testing.assert_allclose(columns()[CAMERA][:ROWS], DEPTHS_M, atol=1e-3)


@pytest.mark.slow
def test_a_policy_learns_from_depth(tmp_path):
    write_depth_pictures(np.float32(DEPTHS_M))
    assert train(tmp_path / "runs", "robot", SHORT, preset="Dataset_BC")[0].is_dir()


def test_depth_of_8_bits_is_left_out():
    write_v2(STAMPS_S, ROWS)
    write_info(2, {CAMERA: {"dtype": "video", "shape": [48, 64, 3], "video_info": {"video.is_depth_map": True}}})
    assert "unknown scale" in coach("convert", "robot", "-o", "out").output
    assert set(columns()) == {"action", "observation.state"}


@pytest.mark.parametrize("absence", ["no column", "nulls", "no video"])
@pytest.mark.parametrize(("lacking", "episodes", "is_kept"), [([0], 3, True), ([1, 2, 3], 4, False)])
def test_one_odd_episode_is_skipped_and_more_cost_the_feature(absence, lacking, episodes, is_kept):
    write_info(4, {CAMERA: {"dtype": "video" if absence == "no video" else "float32", "shape": [1]}})
    for episode in range(4):
        table = rows(episode)
        if episode not in lacking and absence == "no video":
            write_clip(episode, range(ROWS))
        elif episode not in lacking:
            table[CAMERA] = STAMPS_S
        elif absence == "nulls":
            table[CAMERA] = pa.nulls(ROWS, pa.float64())
        write_table(f"data/{episode}.parquet", table)
    outcome = coach("convert", "robot", "-o", "out")
    assert (len(lengths()), CAMERA in columns()) == (episodes, is_kept)
    assert (f"it lacks {CAMERA}" if is_kept else f"{CAMERA} is left out") in outcome.errors + outcome.output


def test_a_codec_that_is_lacking_is_not_called_damage():
    write_v2(STAMPS_S, ROWS)
    video = Path(f"robot/videos/{CAMERA}/1.mp4")
    video.write_bytes(video.read_bytes().replace(b"avc1", b"zzz9").replace(b"avcC", b"zzzC"))
    assert "a codec that FFmpeg lacks" in coach("convert", "robot", "-o", "out").errors
