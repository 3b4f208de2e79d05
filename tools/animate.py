"""Cuts the README's animation out of a video of `coach watch`."""

import argparse
import subprocess
from pathlib import Path

import imageio_ffmpeg

#: These ffmpeg filters double the speed, and use few colours without dithering, which keeps the file small.
_FILTERS = (
    "setpts=PTS/2,fps=7,scale=480:-1:flags=area,split[frames][sample];"
    "[sample]palettegen=max_colors=128[palette];[frames][palette]paletteuse=dither=none"
)


def animate(video: Path, start_s: float, length_s: float, output: Path) -> None:
    """Write a part of a video as an animation. The times are those of the video, before it is sped up."""
    program = [imageio_ffmpeg.get_ffmpeg_exe(), "-loglevel", "error"]
    source = ["-ss", str(start_s), "-t", str(length_s), "-i", str(video.resolve())]
    target = ["-filter_complex", _FILTERS, str(output.resolve())]
    subprocess.run([*program, *source, *target], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--start", type=float, default=0, help="in seconds")
    parser.add_argument("--seconds", type=float, default=16)
    parser.add_argument("-o", "--output", type=Path, default=Path("docs/driver.gif"))
    arguments = parser.parse_args()
    animate(arguments.video, arguments.start, arguments.seconds, arguments.output)


if __name__ == "__main__":
    main()
