"""Matplotlib figures, rendered to images for use in a sheet."""

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from cliste_cli.formats.sheets.layout import BACKGROUND_COLOUR

DPI = 100


def create_figure(width: int, height: int) -> Figure:
    """Return an empty figure of `width` by `height` pixels, with a sheet's background."""
    return Figure(
        (width / DPI, height / DPI), DPI, facecolor=BACKGROUND_COLOUR, layout="constrained"
    )


def render_figure(figure: Figure) -> Image.Image:
    """Return `figure` as an RGB image."""
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()  # type: ignore[no-untyped-call]
    return Image.frombytes("RGBA", size, pixels).convert("RGB")
