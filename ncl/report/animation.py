"""The vorticity of each run along the first test trajectory, as a GIF."""

import io

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ncl.report.study import Ranking

_WIDTH, _GAP, _CAPTION, _MOST_COLUMNS = 1000, 10, 40, 4
_SHADES, _BLACK, _WHITE = 253, 254, 255
_MILLISECONDS = 200


def _palette() -> bytes:
    colours = matplotlib.colormaps["RdBu_r"](np.linspace(0, 1, _SHADES), bytes=True)[:, :3]
    # Grey marks a run that has blown up.
    return bytes([*colours.flat, 128, 128, 128, 0, 0, 0, 255, 255, 255])


def _tile(values: np.ndarray, scale: float, size: tuple[int, int]) -> Image.Image:
    shades = ((values.T[::-1].clip(-scale, scale) / scale + 1) / 2 * (_SHADES - 1)).round()
    pixels = np.nan_to_num(shades, nan=_SHADES).astype(np.uint8)
    return Image.fromarray(pixels).resize(size, Image.Resampling.NEAREST)


def vorticity(ranking: Ranking) -> bytes:
    plain = ranking.baseline.first
    frames, (width, height) = plain["frames"](), plain["vorticity"]["lengths"]
    runs = {"filtered DNS": frames["reference"]}
    runs |= {entry.title: entry.first["frames"]()["forecast"] for entry in ranking.entries}
    across = _WIDTH // _MOST_COLUMNS - _GAP
    size = across, int(np.clip(across * height / width, 20, 2 * across))
    line, font = size[1] + _CAPTION, ImageFont.load_default(14)
    images = []
    for moment, time in enumerate(frames["times"]):
        image = Image.new("L", (_WIDTH, line * -(-len(runs) // _MOST_COLUMNS)), _WHITE)
        scale = float(np.quantile(np.abs(frames["reference"][moment]), 0.995)) or 1
        pen = ImageDraw.Draw(image)
        # Shades between black and white would stand for colours of the palette.
        pen.fontmode = "1"
        for place, (title, pictures) in enumerate(runs.items()):
            x, y = place % _MOST_COLUMNS * (across + _GAP), place // _MOST_COLUMNS * line
            image.paste(_tile(pictures[moment], scale, size), (x, y + _CAPTION))
            pen.text((x, y + 4), f"{title}\nt = {time:.3g}", _BLACK, font, spacing=2)
        image.putpalette(_palette())
        images.append(image)
    first, *rest = images
    timing = {"duration": _MILLISECONDS, "loop": 0, "optimize": False}
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest, **timing)
    return file.getvalue()
