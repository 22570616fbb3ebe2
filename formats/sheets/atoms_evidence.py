"""The sheet of `--evidence`: completed pictures, with filled squares and sources outlined."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from PIL import Image, ImageDraw

from cliste_cli.errors import InputError
from cliste_cli.formats.media.pairing import pair_names
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.sheets.layout import (
    Panel,
    SheetOptions,
    draw_grid,
    fit_to_square,
    render_picture,
    wrap_panels,
)

FILLED_COLOUR = "#ff2d55"  # red: a square that was filled
CONTEXT_COLOUR = "#ffd60a"  # yellow: a square that it was predicted or copied from
EXTERNAL_SOURCE_COLOUR = "#0a84ff"  # blue: a square that was filled from another picture


@dataclass(frozen=True)
class SquareOutline:
    """A square to outline, in the picture's pixels."""

    x: int  # of the top left corner
    y: int
    size: int
    colour: str
    target_position: tuple[int, int] | None = None  # (x, y) of the square copied from this one


def parse_evidence_outlines(lines: Iterable[bytes]) -> dict[str, list[SquareOutline]]:
    """Parse the output `lines` of `complete --explain --json`; return outlines by picture name."""
    outlines: dict[str, list[SquareOutline]] = {}
    try:
        for row in map(json.loads, lines):
            squares = outlines.setdefault(row["picture"], [])
            if row["size"]:
                x, y, size = (int(row[key]) for key in ("x", "y", "size"))
                for dx, dy in row["offsets"] or ():
                    squares.append(
                        SquareOutline(x + dx * size, y + dy * size, size, CONTEXT_COLOUR)
                    )
                has_external_source = row.get("from_picture") is not None
                if row.get("from_x") is not None and not has_external_source:
                    source_position = int(row["from_x"]), int(row["from_y"])
                    squares.append(SquareOutline(*source_position, size, CONTEXT_COLOUR, (x, y)))
                colour = EXTERNAL_SOURCE_COLOUR if has_external_source else FILLED_COLOUR
                squares.append(SquareOutline(x, y, size, colour))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            "--evidence: expected the rows of complete --explain --json, "
            f"got an invalid row ({type(error).__name__}: {error})"
        ) from error
    if not outlines:
        raise InputError("--evidence is empty: the stage before this one failed")
    return outlines


def draw_outlines(
    image: Image.Image, outlines: list[SquareOutline], panel_size: int
) -> Image.Image:
    """Return `image` fitted to a square of `panel_size` pixels, with `outlines` drawn on it.

    A translucent line joins each source square to its target. Filled squares are drawn on top.
    """
    panel = fit_to_square(image, panel_size)
    scale = panel.width / image.width
    opaque_draw, blending_draw = ImageDraw.Draw(panel), ImageDraw.Draw(panel, "RGBA")
    for square in outlines:
        if square.target_position:
            corners = square.x, square.y, *square.target_position
            centres = [(coordinate + square.size / 2) * scale for coordinate in corners]
            blending_draw.line(centres, CONTEXT_COLOUR + "60")
    for square in sorted(outlines, key=lambda square: square.colour != CONTEXT_COLOUR):
        x, y, side = square.x * scale, square.y * scale, max(1, square.size * scale)
        opaque_draw.rectangle((x, y, x + side - 1, y + side - 1), outline=square.colour)
    return panel


def draw_evidence_sheet(
    sources: PictureSources, outlines: dict[str, list[SquareOutline]], options: SheetOptions
) -> Image.Image:
    """Return a sheet of the first `options.item_count` `sources` that `outlines` has a key for."""
    evidence_names = pair_names(list(outlines), sources.names)  # by name in `sources`
    panels = []
    for picture in sources.read_by_name(list(evidence_names)[: options.item_count]):
        squares = outlines[evidence_names[picture.name]]
        image = draw_outlines(render_picture(picture), squares, options.panel_size)
        panels.append(Panel(image, picture.name))
    if not panels:
        raise InputError(f"{sources.paths[0]}: --evidence names none of these pictures")
    return draw_grid(wrap_panels(panels))
