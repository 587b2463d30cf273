"""Turn arrays into pictures, and mark the simulated ones."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from cdhgc.report.images import palette

_LEVELS = 64
_MISSING, _STAMP, _WHITE = range(_LEVELS, _LEVELS + 3)


def draw_heatmap(values: np.ndarray, colours: Sequence[str], size: tuple[int, int]) -> Image.Image:
    """Values from 0 to 1 as an indexed picture of `size`; NaN is grey."""
    levels = np.where(np.isnan(values), _MISSING, np.rint(np.clip(values, 0, 1) * (_LEVELS - 1)))
    picture = Image.fromarray(levels.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
    picture.putpalette(_build_colour_table(tuple(colours)))
    return picture


def find_positive_range(values: np.ndarray) -> tuple[float, float]:
    """Limits for a log scale. Imported SC may be counts, densities or FA."""
    present = values[values > 0]
    if not present.size:
        return 1, 10
    low, high = float(np.quantile(present, 0.01)), float(present.max())
    return (low if low < high else high / 10), high


def draw_text(picture: Image.Image, text: str, at: tuple[float, float], anchor: str) -> None:
    ImageDraw.Draw(picture).text(at, text, fill="#c9ced4", font=_load_font(20), anchor=anchor)


def stamp_simulated(picture: Image.Image) -> None:
    """The mark goes top right, where in a matrix it hides only what the lower half repeats."""
    mask = _render_stamp(20 if picture.width > 1000 else 15)
    corner = (picture.width - mask.width, 0, picture.width, mask.height)
    indexed = picture.mode == "P"
    picture.paste(_STAMP if indexed else palette.SIMULATED, corner)
    picture.paste(_WHITE if indexed else "white", corner, mask.convert("1") if indexed else mask)


@cache
def _render_stamp(size: int) -> Image.Image:
    mask = Image.new("L", (round(6.4 * size), round(1.4 * size)))
    pen = ImageDraw.Draw(mask)
    pen.fontmode = "1"
    pen.text((mask.width / 2, mask.height / 2), "SIMULATED", 255, _load_font(size), anchor="mm")
    return mask


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@cache
def _build_colour_table(colours: tuple[str, ...]) -> bytes:
    stops = np.array([ImageColor.getrgb(colour) for colour in colours])
    steps = np.linspace(0, len(stops) - 1, _LEVELS)
    ramp = np.column_stack([np.interp(steps, range(len(stops)), part) for part in stops.T])
    extras = [ImageColor.getrgb(colour) for colour in (palette.MISSING, palette.SIMULATED, "white")]
    return np.vstack([ramp, extras]).round().astype(np.uint8).tobytes()
