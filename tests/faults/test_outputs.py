"""An output that a user names is whole or absent, has one writer, and leaves nothing behind."""

import contextlib
import signal
import sys
from pathlib import Path

import imageio_ffmpeg
import pytest

from coach_ext.core.files import new_output
from coach_ext.data.formats.robotics import lerobot_export
from tests.support import coach, refusal


def limit_ffmpeg(monkeypatch, size_bytes):
    """From now on FFmpeg meets a full disk after so many bytes."""
    script = Path("ffmpeg").resolve()
    script.write_text(
        f"#!{sys.executable}\n"
        "import os, resource, sys\n"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size_bytes}, {size_bytes}))\n"
        f"os.execv({imageio_ffmpeg.get_ffmpeg_exe()!r}, sys.argv)\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(script))


@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.parametrize("words", ["convert DATASET --to lerobot -o NAME", "inspect DATASET --video NAME.mp4"])
def test_a_video_that_ffmpeg_did_not_finish_is_not_kept(dataset, monkeypatch, words, share):
    words = words.replace("DATASET", str(dataset))
    coach(*words.replace("NAME", "whole").split())
    (video,) = Path().rglob("*.mp4")
    limit_ffmpeg(monkeypatch, int(share * video.stat().st_size))
    assert "did not finish" in coach(*words.replace("NAME", "cut").split(), status=1).errors
    assert not list(Path().glob("*cut*"))


def test_an_export_clears_what_a_killed_one_left(dataset):
    Path(".out.writing/content/output").mkdir(parents=True)
    coach("convert", dataset, "--to", "lerobot", "-o", "out")
    assert list(Path().iterdir()) == [Path("out")]


def test_a_second_writer_of_an_output_is_refused(dataset, run):
    commands = {
        "out": ["convert", dataset, "--to", "lerobot"],
        "table.csv": ["compare", run],
        "page.html": ["report", run],
    }
    for name, words in commands.items():
        with new_output(Path(name)) as partial:
            partial.write_text("first")
            assert "Another command is writing" in refusal(*words, "-o", name)
        assert Path(name).read_text() == "first"


def test_a_signal_that_a_library_swallows_still_stops_an_export(dataset, monkeypatch):
    def swallowing(*arguments):
        with contextlib.suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(lerobot_export, "_write_tasks", swallowing)
    assert coach("convert", dataset, "--to", "lerobot", "-o", "out", status=130).errors.strip() == "Interrupted."
    assert not list(Path().iterdir())
