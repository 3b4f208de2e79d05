"""Cuts the README's animation out of a run's video."""

import argparse
import subprocess
from pathlib import Path

import imageio_ffmpeg

#: At twice the speed, and in few colours without dithering, which keeps the file small.
_FILTERS = (
    "setpts=PTS/2,fps=7,scale=280:-1:flags=area,split[frames][sample];"
    "[sample]palettegen=max_colors=128[palette];[frames][palette]paletteuse=dither=none"
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--start", type=float, default=0, help="in seconds")
    parser.add_argument("--seconds", type=float, default=16)
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/driver.gif"))
    arguments = parser.parse_args()
    cut = ["-ss", str(arguments.start), "-t", str(arguments.seconds), "-i", str(arguments.video.resolve())]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error", *cut, "-filter_complex", _FILTERS]
    subprocess.run([*command, str(arguments.output.resolve())], check=True)
