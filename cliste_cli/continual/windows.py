"""Central windows of new and stored pictures, which bound the RAM that `continue` uses."""

from dataclasses import dataclass, replace

from cliste_cli.continual.percept_formats import PerceptFormat
from cliste_cli.picture import CELL_SIZE, REGION_SIZE, Pixels
from cliste_cli.retrieval.vectors import PictureLatents


def compute_central_slices(height: int, width: int, max_size: int) -> tuple[slice, slice]:
    """Return the rows and columns of a window near the centre of a `height` × `width` picture.

    The window starts at a region's corner, and its sides are at most `max_size` pixels.
    """
    top, left = (
        max(0, side - max_size) // 2 // REGION_SIZE * REGION_SIZE for side in (height, width)
    )
    return slice(top, min(height, top + max_size)), slice(left, min(width, left + max_size))


def crop_central_window(pixels: Pixels, max_size: int) -> Pixels:
    """Return a copy of the central window of `pixels`, with sides of at most `max_size`."""
    return pixels[compute_central_slices(len(pixels), pixels.shape[1], max_size)].copy()


@dataclass(frozen=True)
class MemoryWindow(PictureLatents):
    """The latents of a stored picture or of a window of it, and how they were stored."""

    encoding_codec_name: str
    percept_format: PerceptFormat
    original: Pixels | None = None  # the window's original pixels, if `--originals` was given

    def crop_centre(self, max_size: int) -> MemoryWindow:
        """Return the central window, with sides of at most `max_size` pixels.

        `max_size` must be a multiple of `REGION_SIZE`, so that the latents cover whole regions.
        """
        rows, columns = compute_central_slices(self.height, self.width, max_size)
        top = rows.start // CELL_SIZE
        left = columns.start // CELL_SIZE
        max_cells = max_size // CELL_SIZE
        original = None if self.original is None else crop_central_window(self.original, max_size)
        return replace(
            self,
            height=rows.stop - rows.start,
            width=columns.stop - columns.start,
            latents=self.latents[top : top + max_cells, left : left + max_cells].copy(),
            original=original,
        )
