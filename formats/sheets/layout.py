"""The layout of sheets: labelled panels, pasted into a grid without resampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFont

from cliste_cli.formats.batch.rows import escape_control_characters
from cliste_cli.formats.media.fonts import LABEL_FONT_PATH
from cliste_cli.picture import Picture

BACKGROUND_COLOUR = "#f4f4f2"
TEXT_COLOUR = "#202020"
PANEL_GAP = 8  # pixels between panels, and around the grid
LABEL_HEIGHT = 20  # pixels
MIN_COLUMN_WIDTH = 128  # pixels; leaves room for a label
DEFAULT_COLUMN_COUNT = 6
BASE_ERROR_GAIN = 4
MAX_ERROR_GAIN = 64
ERROR_PERCENTILE = 98  # see `make_error_panels`
MIN_GAIN_RATIO = 2


@dataclass(frozen=True)
class SheetOptions:
    """The flags of `sheet`, as each kind's `draw_sheet` receives them."""

    item_count: int = 6  # number of items to draw, from the first
    panel_size: int = 256  # the side of a panel, in pixels
    memory_path: Path | None = None  # overrides the memory that a hits or copies store refers to
    is_failures_only: bool = False  # draw only the cues that failed
    device: str = "auto"  # the torch device for decoding


@dataclass(frozen=True)
class Panel:
    """One item of a grid: an image below a label."""

    image: Image.Image
    label: str = ""


def render_picture(picture: Picture) -> Image.Image:
    """Return `picture` as an image, with its hidden pixels in magenta."""
    image = Image.fromarray(picture.pixels)
    if picture.hidden is not None:
        image.paste("magenta", mask=Image.fromarray(picture.hidden))
    return image


def make_text_panel(text: str, width: int = 256) -> Panel:
    """Return a panel, `width` pixels wide, that shows only `text`."""
    return Panel(Image.new("RGB", (width, 1), BACKGROUND_COLOUR), text)


def make_error_panels(
    original: Image.Image, results: Sequence[Image.Image], labels: Sequence[str]
) -> list[Panel]:
    """Return a panel of |result − `original`| × `BASE_ERROR_GAIN` for each of `results`, clipped.

    A result's full-range gain is the highest power of two, up to `MAX_ERROR_GAIN`, that does not
    clip its `ERROR_PERCENTILE`. If any such gain reaches `MIN_GAIN_RATIO` times the base gain, a
    second set of panels follows, at the lowest that does. `labels` names the results.
    """
    errors = [ImageChops.difference(original, result) for result in results]
    levels = (
        max(1.0, float(np.percentile(np.asarray(error), ERROR_PERCENTILE))) for error in errors
    )
    full_range_gains = (min(MAX_ERROR_GAIN, 2 ** int(math.log2(255 / level))) for level in levels)
    high_gains = [gain for gain in full_range_gains if gain >= MIN_GAIN_RATIO * BASE_ERROR_GAIN]
    gains = [BASE_ERROR_GAIN, min(high_gains)] if high_gains else [BASE_ERROR_GAIN]
    return [
        Panel(
            error.point([min(255, gain * level) for level in range(256)] * 3),
            f"{label}: error × {gain}",
        )
        for gain in gains
        for error, label in zip(errors, labels, strict=True)
    ]


def fit_to_square(image: Image.Image, size: int) -> Image.Image:
    """Return `image` scaled to fit a square of `size` pixels, keeping its aspect ratio.

    A larger image is downscaled with a Lanczos filter; a smaller one is enlarged by a whole factor.
    """
    longest_side = max(image.size)
    if longest_side <= size:
        factor = size // longest_side
        return image.resize((image.width * factor, image.height * factor), Image.Resampling.NEAREST)
    width, height = (max(1, round(side * size / longest_side)) for side in image.size)
    return image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=3)


def draw_grid(rows: Sequence[Sequence[Panel]]) -> Image.Image:
    """Return an image of the panels in `rows`, which may differ in length.

    A label that is wider than its column is truncated at the start.
    """
    font = ImageFont.truetype(LABEL_FONT_PATH, 12)
    column_widths = [
        max(MIN_COLUMN_WIDTH, *(row[column].image.width for row in rows if column < len(row)))
        for column in range(max(map(len, rows)))
    ]
    row_heights = [LABEL_HEIGHT + max(panel.image.height for panel in row) for row in rows]
    size = (
        sum(column_widths) + PANEL_GAP * (len(column_widths) + 1),
        sum(row_heights) + PANEL_GAP * (len(row_heights) + 1),
    )
    sheet = Image.new("RGB", size, BACKGROUND_COLOUR)
    draw, top = ImageDraw.Draw(sheet), PANEL_GAP
    for row, height in zip(rows, row_heights, strict=True):
        left = PANEL_GAP
        for panel, width in zip(row, column_widths, strict=False):
            label = escape_control_characters(panel.label)
            while font.getlength(label) > width:
                label = "…" + label[2:]
            draw.text((left, top + 2), label, TEXT_COLOUR, font)
            sheet.paste(panel.image, (left, top + LABEL_HEIGHT))
            left += width + PANEL_GAP
        top += height + PANEL_GAP
    return sheet


def wrap_panels(
    panels: Sequence[Panel], column_count: int = DEFAULT_COLUMN_COUNT
) -> list[Sequence[Panel]]:
    """Return `panels` split into rows of `column_count`, for `draw_grid`."""
    return [panels[start : start + column_count] for start in range(0, len(panels), column_count)]


def stack_images(images: Sequence[Image.Image]) -> Image.Image:
    """Return `images` stacked from top to bottom and aligned at the left."""
    tops = [0, *accumulate(image.height for image in images)]
    sheet = Image.new("RGB", (max(image.width for image in images), tops[-1]), BACKGROUND_COLOUR)
    for image, top in zip(images, tops, strict=False):
        sheet.paste(image, (0, top))
    return sheet
