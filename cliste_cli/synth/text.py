"""Pages of random text, on a solid colour or over a photograph."""

import string
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cliste_cli.picture import Pixels

LETTERS = list("eeeeeeetttttaaaaooooiiiinnnnsssshhhrrrddllcumwfgypbvkjxqz")
SYMBOLS = list(string.digits * 3 + string.punctuation)


def generate_text_page(
    side_length: int,
    font_paths: Sequence[str],
    rng: np.random.Generator,
    background: Pixels | None = None,
) -> Pixels:
    """Return paragraphs of mostly small text in fonts from `font_paths`, drawn over `background`.

    Without `background`, the page is a solid square of `side_length` pixels with outlined panels.
    With it, the page has its size, and `side_length` is ignored.
    """
    is_dark = rng.random() < 0.3
    if background is None:
        page_colour = generate_random_colour(rng, not is_dark)
        page = Image.new("RGB", (side_length, side_length), page_colour)
    else:
        page = Image.fromarray(background)
    draw = ImageDraw.Draw(page)
    top = int(rng.integers(8))
    while top < page.height:
        font_size = int(8 * 4 ** (rng.random() ** 2))
        font = ImageFont.truetype(font_paths[int(rng.integers(len(font_paths)))], font_size)
        line_count, line_height = int(rng.integers(1, 6)), round(font_size * rng.uniform(1.15, 1.7))
        left = int(rng.integers(2, 24))
        if background is None and rng.random() < 0.3:
            right, bottom = left + int(rng.integers(page.width)), top + line_count * line_height
            fill = generate_random_colour(rng, not is_dark)
            outline = generate_random_colour(rng, is_dark)
            draw.rectangle((left - 2, top - 2, right, bottom), fill, outline)
        is_light_text = is_dark if background is None else rng.random() < 0.6
        text_colour = generate_random_colour(rng, is_light_text)
        for _ in range(line_count):
            word_count = rng.integers(2, 4 + page.width // font_size // 2)
            line = " ".join(generate_random_word(rng) for _ in range(word_count))
            draw.text((left, top), line, text_colour, font)
            top += line_height
        top += int(rng.integers(font_size if background is None else 6 * font_size))
    return np.asarray(page)


def generate_random_word(rng: np.random.Generator) -> str:
    """Return 1 to 8 random letters, sometimes capitalised, or else digits and punctuation."""
    word = "".join(rng.choice(SYMBOLS if rng.random() < 0.12 else LETTERS, rng.integers(1, 9)))
    return (word, word.title(), word.upper())[rng.choice(3, p=[0.8, 0.15, 0.05])]


def generate_random_colour(rng: np.random.Generator, is_light: bool) -> tuple[int, ...]:
    """Return an RGB colour: white if `is_light` and else black, or a grey or a tint near it."""
    grey = np.full(3, rng.integers(60))
    levels = (np.zeros(3), grey, rng.integers(170, size=3))[rng.choice(3, p=[0.4, 0.3, 0.3])]
    return tuple(int(255 - level * 0.6 if is_light else level) for level in levels)
