"""Synthetic pictures whose template and content are sampled independently.

A `draw_` function returns a picture of `size` (width, height). It samples the template from
`layout_rng` and the content from `content_rng`, so equal layout seeds give a shared template.
An `add_` function draws an overlay on `image` in place. The same overlay on two different pictures
is a shared template, and on one of two copies it is an edit. `sample_photo` supplies photographs.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from matplotlib.font_manager import findfont
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from cliste_cli.synth.edits import generate_random_words

type Size = tuple[int, int]  # width and height
type PhotoSampler = Callable[[Generator, Size], Image.Image]
SYMBOLS = "☺☹☻★♥✿☂▶☎✉♫✂♞"
FONT_FAMILIES = "DejaVu Sans", "DejaVu Serif", "DejaVu Sans Mono", "STIXGeneral"


@cache
def _load_font(family: str, is_bold: bool, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(findfont(f"{family}:{'bold' if is_bold else 'normal'}"), size)


def sample_item[T](rng: Generator, items: Sequence[T]) -> T:
    """Return one of `items`, with uniform probability. Unlike `rng.choice`, it keeps the type."""
    return items[rng.choice(len(items))]


def sample_font(
    rng: Generator, size: float, bold_probability: float = 0.4
) -> ImageFont.FreeTypeFont:
    """Return a random font of `size` pixels, at least 8, that is bold with `bold_probability`."""
    family = FONT_FAMILIES[rng.integers(len(FONT_FAMILIES))]
    return _load_font(family, rng.random() < bold_probability, max(8, int(size)))


def sample_colour(rng: Generator, low: int = 0, high: int = 256) -> tuple[int, ...]:
    """Return an RGB colour with each channel from `low` up to, but excluding, `high`."""
    return tuple(rng.integers(low, high, 3).tolist())


def sample_colour_pair(rng: Generator) -> tuple[tuple[int, ...], ...]:
    """Return contrasting background and foreground colours. 70% of the backgrounds are light."""
    pair = sample_colour(rng, *((255, 256), (200, 256))[rng.integers(2)]), sample_colour(rng, 0, 90)
    return pair if rng.random() < 0.7 else pair[::-1]


def sample_box(
    rng: Generator, size: Size, min_fraction: float, max_fraction: float
) -> tuple[int, int, int, int]:
    """Return left, top, right and bottom, spanning `min_fraction` to `max_fraction` of `size`."""
    extent = rng.uniform(min_fraction, max_fraction, 2) * size
    corner = (size - extent) * rng.beta(2, 2, 2)
    left, top, right, bottom = np.r_[corner, corner + extent].astype(int).tolist()
    return left, top, right, bottom


def paste_photo(
    image: Image.Image, target_box: tuple[int, ...], sample_photo: PhotoSampler, rng: Generator
) -> None:
    """Fill `target_box` (left, top, right, bottom) of `image` with a random photograph."""
    left, top, right, bottom = target_box
    image.paste(sample_photo(rng, (right - left, bottom - top)), (left, top))


def draw_photograph(
    _: Generator, content_rng: Generator, size: Size, sample_photo: PhotoSampler
) -> Image.Image:
    """Return a photograph, with no template."""
    return sample_photo(content_rng, size)


def draw_object_on_gradient(
    _: Generator, content_rng: Generator, size: Size, sample_photo: PhotoSampler
) -> Image.Image:
    """Return a blob cut from a photograph, on a smooth background such as a sky."""
    background = sample_photo(content_rng, (3, 3)).resize(size, Image.Resampling.BICUBIC)
    foreground = sample_photo(content_rng, size)
    return Image.composite(foreground, background, sample_blob_mask(content_rng, size, 0.25, 0.7))


def draw_framed_photo(
    layout_rng: Generator, content_rng: Generator, size: Size, sample_photo: PhotoSampler
) -> Image.Image:
    """Return a photograph with a coloured border, inset in a photograph that is the template."""
    image, box = sample_photo(layout_rng, size), sample_box(layout_rng, size, 0.55, 0.85)
    paste_photo(image, box, sample_photo, content_rng)
    border_colour, border_width = sample_colour(layout_rng), int(layout_rng.integers(14))
    ImageDraw.Draw(image).rectangle(box, None, border_colour, border_width)
    return image


def draw_chart(
    layout_rng: Generator, content_rng: Generator, size: Size, _: PhotoSampler
) -> Image.Image:
    """Return a bar, scatter or line chart. The axes are the template, and the data the content."""
    width, height = size
    background, foreground = sample_colour_pair(layout_rng)
    data_colour = sample_colour(layout_rng, 40, 200)
    draw = ImageDraw.Draw(image := Image.new("RGB", size, background))
    tick_font = sample_font(layout_rng, height / layout_rng.uniform(25, 45))
    point_count = int(layout_rng.integers(6, 60))
    title, title_font = generate_random_words(layout_rng, 4), sample_font(layout_rng, height / 20)
    draw.text((width / 2, height / 40), title, foreground, title_font, "ma")
    draw.rectangle((0.1 * width, 0.1 * height, 0.95 * width, 0.9 * height), None, foreground)
    grid_width = int(layout_rng.random() < 0.4)
    for tick_index, fraction in enumerate(np.linspace(0.1, 0.9, layout_rng.integers(5, 11))):
        x, y, label = fraction * width, fraction * height, generate_random_words(layout_rng, 1)[:4]
        draw.text((0.02 * width, y), str(100 - 10 * tick_index), foreground, tick_font)
        draw.text((x, 0.92 * height), label, foreground, tick_font)
        draw.line((0.1 * width, y, 0.95 * width, y), "silver", grid_width)
    xs = np.linspace(0.14, 0.9, point_count) * width
    ys = content_rng.uniform(0.15, 0.85, point_count) * height
    kind = ("bar", "scatter", "line")[layout_rng.integers(3)]
    thickness = int(layout_rng.integers(2, 7))
    for x, y in zip(xs, ys, strict=True):
        if kind == "bar":
            draw.rectangle((x, y, x + 0.5 * width / point_count, 0.9 * height), data_colour)
        elif kind == "scatter":
            draw.circle((content_rng.uniform(0.12, 0.93) * width, y), thickness, data_colour)
    if kind == "line":
        points = np.column_stack([xs, np.convolve(ys, [0.3, 0.4, 0.3], "same")])
        draw.line(points.ravel().tolist(), data_colour, thickness)
    return image


def draw_table(
    layout_rng: Generator, content_rng: Generator, size: Size, _: PhotoSampler
) -> Image.Image:
    """Return a table. Its first row and column are the template, and the other cells content."""
    (background, foreground), (width, height) = sample_colour_pair(layout_rng), size
    draw = ImageDraw.Draw(image := Image.new("RGB", size, background))
    row_height = int(layout_rng.integers(22, 50))
    column_count = int(layout_rng.integers(2, 3 + width // 130))
    font = sample_font(layout_rng, row_height * layout_rng.uniform(0.4, 0.65))
    style_index = int(layout_rng.integers(3))
    digit_count, is_numeric = int(layout_rng.integers(2, 6)), layout_rng.random() < 0.6
    for row, top in enumerate(range(0, height, row_height)):
        stripe = tuple(level + 18 * (row % 2) * (1 - 2 * (level > 127)) for level in background)
        fill, outline = ((stripe, None), (None, foreground), (background, None))[style_index]
        draw.rectangle((0, top, width, top + row_height), fill, outline)
        for column in range(column_count):
            text = f"{content_rng.uniform(1, 10) * 10 ** (digit_count - 2):.1f}"
            if row == 0 or column == 0:
                text = generate_random_words(layout_rng, 1)
            elif not is_numeric:
                text = generate_random_words(content_rng, 1)
            origin = 8 + column * width / column_count, top + row_height / 5
            draw.text(origin, text, foreground, font)
    return image


def draw_page(
    layout_rng: Generator, content_rng: Generator, size: Size, sample_photo: PhotoSampler
) -> Image.Image:
    """Return a slide, post or form. About half or more of its lines, and any photo, are content."""
    (background, foreground), (width, height) = sample_colour_pair(layout_rng), size
    draw = ImageDraw.Draw(image := Image.new("RGB", size, background))
    line_height, content_probability = int(layout_rng.integers(20, 60)), layout_rng.uniform(0.5, 1)
    font = sample_font(layout_rng, line_height * layout_rng.uniform(0.45, 0.7))
    margin = layout_rng.uniform(0, 0.2) * width
    for top in range(line_height, height - line_height, line_height):
        line_rng = content_rng if layout_rng.random() < content_probability else layout_rng
        word_count = int(line_rng.integers(1, 2 + width // line_height // 2))
        draw.text((margin, top), generate_random_words(line_rng, word_count), foreground, font)
    if layout_rng.random() < 0.5:
        paste_photo(image, sample_box(layout_rng, size, 0.4, 0.8), sample_photo, content_rng)
    if layout_rng.random() < 0.6:
        image = add_banner(add_banner(image, layout_rng, sample_photo), layout_rng, sample_photo)
    return image


def draw_icon(
    layout_rng: Generator, content_rng: Generator, size: Size, sample_photo: PhotoSampler
) -> Image.Image:
    """Return an icon or a printed product: a solid shape, with a symbol or a photo as content."""
    image = Image.new("RGB", size, sample_colour_pair(layout_rng)[0])
    left, top, right, bottom = box = sample_box(layout_rng, size, 0.7, 0.98)
    symbol_colour, shape_colour = sample_colour_pair(layout_rng)
    draw, side = ImageDraw.Draw(image), min(right - left, bottom - top)
    if (roundness := layout_rng.random()) < 0.7:
        draw.rounded_rectangle(box, side * min(0.5, roundness), shape_colour)
    else:
        image.paste(shape_colour, mask=sample_blob_mask(layout_rng, size, 0.8, 0.95))
    x, y = (left + right) // 2, (top + bottom) // 2
    radius = int(side * layout_rng.uniform(0.2, 0.35))
    if layout_rng.random() < 0.3:
        photo_box = x - radius, y - radius, x + radius, y + radius
        paste_photo(image, photo_box, sample_photo, content_rng)
    else:
        symbol = sample_item(content_rng, SYMBOLS + "ABEGKMRSW23578&?")
        font = _load_font(FONT_FAMILIES[0], False, int(2.4 * radius))
        draw.text((x, y), symbol, symbol_colour, font, "mm")
    return image


def sample_blob_mask(
    rng: Generator, size: Size, min_fraction: float, max_fraction: float
) -> Image.Image:
    """Return a mask of `size` with one blob, `min_fraction` to `max_fraction` of each side."""
    left, top, right, bottom = sample_box(rng, size, min_fraction, max_fraction)
    angles = np.linspace(0, 2 * np.pi, 90)
    radii = 1 + sum(
        rng.normal(0, 0.15 / harmonic) * np.cos(harmonic * angles + 7 * rng.random())
        for harmonic in range(2, 9)
    )
    x = (left + right + (right - left) * radii * np.cos(angles)) / 2
    y = (top + bottom + (bottom - top) * radii * np.sin(angles)) / 2
    ImageDraw.Draw(mask := Image.new("L", size)).polygon(np.c_[x, y].ravel().tolist(), 255)
    return mask


def add_caption(image: Image.Image, rng: Generator, _: PhotoSampler) -> Image.Image:
    """Return `image` with large upper-case text, usually at the top and bottom."""
    draw, (width, height) = ImageDraw.Draw(image), image.size
    line_height, (fill, outline) = height * rng.uniform(0.06, 0.15), sample_colour_pair(rng)
    font = sample_font(rng, line_height, 0.8)
    stroke_width = int(line_height / 12 * rng.integers(2)) + int(rng.integers(2))
    tops = [line_height * i for i in range(rng.integers(3))]
    tops += [height - line_height * (i + 1.2) for i in range(rng.integers(not tops, 3))]
    for top in tops if rng.random() < 0.85 else [height * rng.uniform(0.2, 0.7)]:
        line, origin = generate_random_words(rng, int(rng.integers(2, 5))).upper(), (width / 2, top)
        draw.text(origin, line, fill, font, "ma", stroke_width=stroke_width, stroke_fill=outline)
    return image


def add_banner(image: Image.Image, rng: Generator, _: PhotoSampler) -> Image.Image:
    """Return `image` with one to three bands of text at its bottom or top edge."""
    draw, (width, height) = ImageDraw.Draw(image, "RGBA"), image.size
    band_heights = rng.uniform(0.04, 0.12, rng.integers(1, 4)) * height
    is_at_bottom, offsets = rng.random() < 0.7, band_heights.cumsum()
    tops = height - offsets if is_at_bottom else offsets - band_heights
    for top, band_height in zip(tops, band_heights, strict=True):
        background, foreground = sample_colour_pair(rng)
        right, alpha = width * min(1, rng.uniform(0.4, 2)), int(rng.choice([170, 255, 255]))
        draw.rectangle((0, top, right, top + band_height), (*background, alpha))
        text = generate_random_words(rng, int(rng.integers(2, 9)))
        font = sample_font(rng, 0.65 * band_height)
        draw.text((10, top + band_height / 10), text, foreground, font)
    return image


def add_watermark(image: Image.Image, rng: Generator, _: PhotoSampler) -> Image.Image:
    """Return `image` with a translucent word, either tiled or once and large."""
    draw = ImageDraw.Draw(layer := Image.new("RGBA", image.size, (255, 255, 255, 0)))
    is_tiled, word = rng.random() < 0.7, generate_random_words(rng, 1).ljust(6, "x")
    font_size = image.height * (rng.uniform(0.04, 0.09) if is_tiled else rng.uniform(0.1, 0.25))
    font, alpha = sample_font(rng, font_size, 0.7), int(rng.integers(90, 256))
    stroke_width = int(rng.integers(3))
    fill, stroke_fill = (255, 255, 255, alpha), (0, 0, 0, alpha // 2)
    if is_tiled:
        tops = np.arange(0, image.height, font_size * rng.uniform(1.8, 4))
        origins = [(font_size * rng.uniform(-3, 0), top) for top in tops]
    else:
        origins = [(image.width / 8, image.height / 2.3)]
    line = f"{word}    " * 8 if is_tiled else word
    for origin in origins:
        draw.text(origin, line, fill, font, stroke_width=stroke_width, stroke_fill=stroke_fill)
    layer = layer.rotate(sample_item(rng, [0, 0, 30]), Image.Resampling.BILINEAR)
    image.paste(layer, mask=layer)
    return image


def add_stickers(image: Image.Image, rng: Generator, _: PhotoSampler) -> Image.Image:
    """Return `image` with one to four opaque discs or squares, most of them with a symbol."""
    draw, side = ImageDraw.Draw(image), min(image.size) * rng.uniform(0.12, 0.36)
    for x, y in rng.uniform(0.1, 0.9, (rng.integers(1, 5), 2)) * image.size:
        background, foreground = sample_colour_pair(rng)
        draw_shape = draw.rectangle if rng.random() < 0.3 else draw.ellipse
        fill = sample_colour(rng) if rng.random() < 0.6 else background
        draw_shape((x - side / 2, y - side / 2, x + side / 2, y + side / 2), fill)
        if rng.random() < 0.8:
            font = _load_font(FONT_FAMILIES[0], False, int(side))
            draw.text((x, y), sample_item(rng, SYMBOLS), foreground, font, "mm")
    return image


def replace_background(
    image: Image.Image, rng: Generator, sample_photo: PhotoSampler
) -> Image.Image:
    """Return a blob or a rectangle of `image`, on a solid colour or on another photograph."""
    solid = Image.new("RGB", image.size, sample_colour_pair(rng)[0])
    background = solid if rng.random() < 0.65 else sample_photo(rng, image.size)
    mask = sample_blob_mask(rng, image.size, 0.5, 0.95)
    if rng.random() < 0.35:
        left, top, right, bottom = sample_box(rng, image.size, 0.4, 1)
        dx, dy = (rng.integers(-1, 2, 2) * (left, top)).tolist()
        mask = Image.new("L", image.size)
        mask.paste(Image.new("L", (right - left, bottom - top), 255), (left + dx, top + dy))
    return Image.composite(image, background, mask.filter(ImageFilter.BoxBlur(2 * rng.random())))


def replace_region(image: Image.Image, rng: Generator, sample_photo: PhotoSampler) -> Image.Image:
    """Return `image` with a box replaced in place, from another photograph or elsewhere in it."""
    if rng.random() < 0.5:
        source = sample_photo(rng, image.size)
    else:
        source = ImageOps.flip(ImageOps.mirror(image))
    box = sample_box(rng, image.size, 0.12, 0.42)
    image.paste(source.crop(box), box[:2])
    return image


# A function that is listed more than once is sampled more often.
PHOTO_GENERATORS = draw_photograph, draw_photograph, draw_photograph, draw_object_on_gradient
LAYOUT_GENERATORS = (
    draw_framed_photo,
    draw_chart,
    draw_table,
    draw_table,
    draw_page,
    draw_page,
    draw_icon,
)
OVERLAY_GENERATORS = add_caption, add_banner, add_watermark, add_stickers
