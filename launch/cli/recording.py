"""Pictures into a GIF or a video, with no display."""

import ctypes.util
import os
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from launch.views.terminal import err, out
from worker.envs.extras import require_extra

RENDERING_ADVICE = (
    "Without a display, OpenGL needs EGL or OSMesa. On Debian or Ubuntu: apt install libegl1 libgl1-mesa-dri, "
    "or apt install libosmesa6."
)
_MOST_GIF_PIXELS = 500_000_000
_SHORTEST_GIF_FRAME_MS = 20


def prepare_rendering(file: Path | None) -> None:
    """Call it before an environment is imported, which is when it picks its renderer."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if file and _is_video(file):
        require_extra("video", "--video")
    if file and "MUJOCO_GL" not in os.environ:
        found = (name.lower() for name in ("EGL", "OSMesa") if ctypes.util.find_library(name))
        if renderer := next(found, None):
            os.environ["MUJOCO_GL"] = renderer


def record(pictures: Iterator[np.ndarray], per_second: float, file: Path) -> None:
    (_write_video if _is_video(file) else _write_gif)(pictures, per_second, file)
    out.print(f"Wrote {file}")


def _is_video(file: Path) -> bool:
    return file.suffix.lower() == ".mp4"


def _write_gif(pictures: Iterator[np.ndarray], per_second: float, file: Path) -> None:
    frames: list[Image.Image] = []
    for pixels in pictures:
        frames.append(Image.fromarray(pixels).quantize(method=Image.Quantize.FASTOCTREE))
        if len(frames) * frames[0].width * frames[0].height > _MOST_GIF_PIXELS:
            err.print(f"The GIF ends after {len(frames):,} frames, at the limit of {_MOST_GIF_PIXELS:,} pixels.")
            break
    milliseconds = max(_SHORTEST_GIF_FRAME_MS, round(1000 / per_second))
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)


def _write_video(pictures: Iterator[np.ndarray], per_second: float, file: Path) -> None:
    from imageio_ffmpeg import write_frames  # It needs the extra.

    first = next(pictures)
    height, width = first.shape[:2]
    # H.264 needs even sides. An absolute path cannot be taken for an option or a protocol.
    writer = write_frames(
        str(file.absolute()), (width, height), fps=per_second, macro_block_size=2, ffmpeg_log_level="error"
    )
    with closing(writer):
        writer.send(None)
        for pixels in chain([first], pictures):
            writer.send(np.asarray(Image.fromarray(pixels).convert("RGB")))
