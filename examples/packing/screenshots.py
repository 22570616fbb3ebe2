"""Synthetic screenshots: nested panels of prose, code, tables, icons, charts and photographs."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cliste_cli.formats.media.fonts import TEXT_FONT_PATHS
from cliste_cli.picture import Pixels
from cliste_cli.synth.text import generate_random_colour, generate_random_word

type Box = tuple[int, int, int, int]  # left, top, right and bottom, in pixels
SCREENSHOT_SIZE = 384  # pixels
MIN_PANEL_SIZE = 70  # pixels
SUBPIXEL_FRACTION = 0.2  # of screenshots, whose text has RGB subpixel antialiasing
ALIASED_FRACTION = 0.1  # of screenshots, whose text has no antialiasing


class ScreenshotRenderer:
    """Draws one random screenshot into `image` when it is constructed."""

    def __init__(self, photographs: Sequence[Pixels], rng: np.random.Generator) -> None:
        self.photographs = photographs
        self.rng = rng
        self.is_dark = rng.random() < 0.35
        self.zoom = int(rng.choice([1, 1, 1, 2, 2, 3]))
        self.antialiasing_selector = rng.random()
        self.image = Image.new("RGB", (SCREENSHOT_SIZE, SCREENSHOT_SIZE))
        self.draw = ImageDraw.Draw(self.image)
        self._draw_panel((0, 0, SCREENSHOT_SIZE, SCREENSHOT_SIZE))

    def _sample_int(self, low: int, high: int) -> int:
        """Return a random integer from `low` to `high` inclusive."""
        return int(self.rng.integers(low, high + 1))

    def _sample_accent_colour(self) -> tuple[int, ...]:
        """Return a random RGB colour whose channels are often saturated."""
        return tuple(self.rng.integers(-40, 296, 3).clip(0, 255).tolist())

    def _sample_font(self) -> ImageFont.FreeTypeFont:
        any_index = self._sample_int(0, len(TEXT_FONT_PATHS) - 1)
        path = TEXT_FONT_PATHS[int(self.rng.choice([0, 0, 3, 9, any_index]))]
        return ImageFont.truetype(path, self._sample_int(10, 15) * self.zoom)

    def _draw_panel(self, box: Box) -> None:
        """Fill `box` with a background, and then with two nested panels or one kind of content."""
        rng = self.rng
        left, top, right, bottom = box
        background = (
            self._sample_accent_colour()
            if rng.random() < 0.1
            else generate_random_colour(rng, not self.is_dark)
        )
        border = generate_random_colour(rng, rng.random() < 0.6) if rng.random() < 0.5 else None
        self.draw.rounded_rectangle(box, int(rng.choice([0, 0, 4, 10])), background, border)
        width, height = right - left, bottom - top
        if max(width, height) > 2 * MIN_PANEL_SIZE * self.zoom**0.5 and rng.random() < 0.7:
            split = self._sample_int(MIN_PANEL_SIZE, max(width, height) - MIN_PANEL_SIZE)
            gap = self._sample_int(0, 6)
            if width > height:
                parts = (left, top, left + split - gap, bottom), (left + split, top, right, bottom)
            else:
                parts = (left, top, right, top + split - gap), (left, top + split, right, bottom)
            for part in parts:
                self._draw_panel(part)
            return
        drawers = (
            self._draw_prose,
            self._draw_code,
            self._draw_table,
            self._draw_icons,
            self._draw_chart,
            self._draw_photograph,
        )
        inner_box = left + 3, top + 3, right - 3, bottom - 3
        drawers[rng.choice(len(drawers), p=[0.35, 0.15, 0.17, 0.15, 0.1, 0.08])](inner_box)

    def _draw_words(
        self, box: Box, font: ImageFont.FreeTypeFont, colour: tuple[int, ...], word_count: int
    ) -> int:
        """Draw `word_count` random words, clipped to `box`, and return the x at which they end."""
        text = " ".join(generate_random_word(self.rng) for _ in range(word_count))
        width = min(box[2] - box[0], int(font.getlength(text)) + 1)
        height = box[3] - box[1]
        if width < 2 or height < 2:
            return box[2]
        subpixel_count = 3 if self.antialiasing_selector < SUBPIXEL_FRACTION else 1
        mask = Image.new("L", (width * subpixel_count, height * subpixel_count))
        draw = ImageDraw.Draw(mask)
        draw.fontmode = "1" if self.antialiasing_selector > 1 - ALIASED_FRACTION else "L"
        draw.text((0, 0), text, 255, font.font_variant(size=font.size * subpixel_count))
        alpha = np.asarray(mask.reduce((1, subpixel_count))) / 255
        if subpixel_count > 1:
            alpha = (np.roll(alpha, 1, 1) + alpha + np.roll(alpha, -1, 1)) / 3
        background = np.asarray(self.image.crop((*box[:2], box[0] + width, box[3])))
        blended = background + alpha.reshape(height, width, subpixel_count) * (
            np.array(colour) - background
        )
        self.image.paste(Image.fromarray(blended.round().astype(np.uint8)), box[:2])
        return box[0] + width

    def _split_into_lines(self, box: Box, font: ImageFont.FreeTypeFont) -> list[Box]:
        """Return the text lines of `box`, with a random line spacing that suits `font`."""
        pitch = round(font.size * self.rng.uniform(1.2, 2.2))
        return [(box[0], y, box[2], min(y + pitch, box[3])) for y in range(box[1], box[3], pitch)]

    def _draw_prose(self, box: Box) -> None:
        font = self._sample_font()
        text_colour = generate_random_colour(self.rng, self.is_dark)
        for line in self._split_into_lines(box, font):
            colour = self._sample_accent_colour() if self.rng.random() < 0.15 else text_colour
            self._draw_words(line, font, colour, self._sample_int(0, 12))

    def _draw_code(self, box: Box) -> None:
        font = self._sample_font()
        colours = [
            self._sample_accent_colour(),
            self._sample_accent_colour(),
            generate_random_colour(self.rng, self.is_dark),
        ]
        for left, top, right, bottom in self._split_into_lines(box, font):
            left += 16 * self._sample_int(0, 3)
            for _ in range(self._sample_int(0, 6)):
                colour = colours[self._sample_int(0, 2)]
                left = 6 + self._draw_words((left, top, right, bottom), font, colour, 1)

    def _draw_table(self, box: Box) -> None:
        font = self._sample_font()
        text_colour = generate_random_colour(self.rng, self.is_dark)
        border_colour = generate_random_colour(self.rng, not self.is_dark)
        column_width = self._sample_int(50, 140)
        for _, top, right, bottom in self._split_into_lines(box, font):
            for left in range(box[0], right, column_width):
                cell_right = min(left + column_width, right)
                self.draw.rectangle(
                    (left, top, cell_right, bottom), outline=border_colour, width=self.zoom
                )
                text_box = left + 4, top + 2, cell_right, bottom
                self._draw_words(text_box, font, text_colour, self._sample_int(0, 2))

    def _draw_icons(self, box: Box) -> None:
        font = self._sample_font()
        text_colour = generate_random_colour(self.rng, self.is_dark)
        for left, top, right, bottom in self._split_into_lines(box, font):
            icon = Image.new("RGBA", (64, 64))
            draw = ImageDraw.Draw(icon)
            for _ in range(self._sample_int(1, 4)):
                corners = np.sort(self.rng.integers(64, size=(2, 2)), axis=0).ravel().tolist()
                draw_shape = (draw.ellipse, draw.rectangle)[self._sample_int(0, 1)]
                draw_shape(
                    corners, self._sample_accent_colour(), text_colour, self._sample_int(0, 6)
                )
            icon = icon.resize((bottom - top,) * 2, Image.Resampling.BOX)
            self.image.paste(icon, (left, top), icon)
            text_box = left + icon.width + 4, top, right, bottom
            self._draw_words(text_box, font, text_colour, self._sample_int(0, 3))

    def _draw_chart(self, box: Box) -> None:
        """Draw random walks in `box`, antialiased by threefold supersampling."""
        width, height = box[2] - box[0], box[3] - box[1]
        chart = self.image.crop(box).resize((3 * width, 3 * height))
        for _ in range(self._sample_int(1, 4)):
            x = np.linspace(0, chart.width, self._sample_int(4, 50))
            y = chart.height * (0.5 + self.rng.normal(0, 0.06, len(x)).cumsum())
            points = np.stack([x, y], 1).ravel().tolist()
            ImageDraw.Draw(chart).line(
                points, self._sample_accent_colour(), self._sample_int(3, 6) * self.zoom
            )
        self.image.paste(chart.reduce(3), box[:2])

    def _draw_photograph(self, box: Box) -> None:
        index = self._sample_int(0, len(self.photographs) - 1)
        photograph = Image.fromarray(self.photographs[index])
        self.image.paste(photograph.resize((box[2] - box[0], box[3] - box[1])), box[:2])


def generate_screenshot(photographs: Sequence[Pixels], rng: np.random.Generator) -> Pixels:
    """Return a random screenshot (384, 384, 3), whose panels may show some of `photographs`."""
    return np.asarray(ScreenshotRenderer(photographs, rng).image)
