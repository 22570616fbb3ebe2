"""Benchmarks cue-retrieve and complete among stored and unseen pictures that share a template."""

import io
import json
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from harness import enter_workspace, print_row, print_table_header, run_command
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from cliste_cli.picture import Picture, Pixels
from cliste_cli.synth.cues import generate_edited_cue
from cliste_cli.synth.edits import compress_as_jpeg, generate_background, generate_random_words

FIELD_LABELS = "Holder", "Reference", "Sum due"


@cache
def _draw_blank_form(template_seed: int) -> Image.Image:
    rng, page = np.random.default_rng(template_seed), Image.new("RGB", (480, 360), "white")
    canvas, font = ImageDraw.Draw(page), ImageFont.load_default(17)
    for top in range(8, 220, 24):
        canvas.text((12, top), generate_random_words(rng, 10), "black", font)
    for top, label in zip(range(236, 360, 40), FIELD_LABELS, strict=False):
        canvas.rectangle((12, top, 468, top + 32), outline="black")
        canvas.text((20, top + 6), label, "black", font)
    return page


def draw_form(seed: int, template_seed: int = 0) -> Picture:
    """Return the form of `template_seed`, with three entries drawn by `seed`."""
    rng, page = np.random.default_rng([template_seed, seed]), _draw_blank_form(template_seed).copy()
    for top in range(242, 360, 40):
        entry = "".join(rng.choice(list("ABCDEFGHJKLMNPRSTUVWXYZ0123456789"), 10))
        ImageDraw.Draw(page).text((150, top), entry, "navy", ImageFont.load_default(17))
    return Picture(f"form-{seed:04}.png", np.array(page))


def draw_chat(seed: int, template_seed: int = 0) -> Picture:
    """Return a screenshot of a chat, with messages drawn by `template_seed` and `seed`."""
    rng, screen = (
        np.random.default_rng([template_seed, seed]),
        Image.new("RGB", (380, 680), "#e8e4f0"),
    )
    canvas, font = ImageDraw.Draw(screen), ImageFont.load_default(16)
    canvas.rectangle((0, 0, 380, 80), "#303f9f")
    canvas.text((12, 4), f"{rng.integers(24):02}:{rng.integers(60):02}", "white", font)
    canvas.text((16, 40), "<  Family and friends", "white", ImageFont.load_default(24))
    canvas.rounded_rectangle((10, 628, 370, 670), 20, "white")
    canvas.text((30, 640), "Write something, or send a picture", "grey", font)
    for top in range(92, 580, 48):
        text = generate_random_words(rng, int(rng.integers(2, 7)))[:34]
        width, top = canvas.textlength(text, font) + 24, top + int(rng.integers(12))
        left, colour = ((10, "white"), (370 - width, "#c5e1a5"))[rng.integers(2)]
        canvas.rounded_rectangle((left, top, left + width, top + 34), 10, colour)
        canvas.text((left + 12, top + 7), text, "black", font)
    return Picture(f"chat-{seed:04}.png", np.array(screen))


def add_watermark(picture: Picture) -> Picture:
    """Return `picture` at 480×400, with a banner below and a large word across it."""
    image = Image.fromarray(picture.pixels).resize((480, 400))
    canvas = ImageDraw.Draw(image, "RGBA")
    canvas.rectangle((0, 330, 480, 400), "#202830")
    canvas.text((14, 340), "Sample picture, not for sale", "white", ImageFont.load_default(34))
    canvas.text((14, 378), "All rights reserved by its maker", "silver", ImageFont.load_default(16))
    canvas.text((50, 120), "PREVIEW", (255, 255, 255, 170), ImageFont.load_default(90))
    return Picture(f"marked-{picture.name}", np.array(image))


def add_frame(picture: Picture) -> Picture:
    """Return `picture` in the frame of a greeting card."""
    card = Image.fromarray(generate_background(np.random.default_rng(0))).resize((560, 480))
    card.paste(Image.fromarray(picture.pixels).resize((420, 330)), (70, 50))
    ImageDraw.Draw(card).text((70, 400), "Greetings from afar", "white", ImageFont.load_default(46))
    return Picture(f"framed-{picture.name}", np.array(card))


def draw_plot(seed: int) -> Picture:
    """Return a scatter plot on fixed axes, with 50 points drawn by `seed`."""
    figure = Figure((6, 4.5))
    axes = figure.add_subplot(
        title="Yield of each field", xlabel="rain, mm", xlim=(0, 1), ylim=(0, 1)
    )
    axes.scatter(*np.random.default_rng(seed).random((2, 50)))
    figure.savefig(file := io.BytesIO(), format="png")
    return Picture(f"plot-{seed:04}.png", np.array(Image.open(file).convert("RGB")))


def add_captions(picture: Picture, seed: int) -> Pixels:
    """Return `picture` with four lines of large words, drawn by `seed`, over half of it."""
    image, rng = Image.fromarray(picture.pixels), np.random.default_rng(seed)
    font = ImageFont.load_default(image.height / 8)
    for top in np.multiply([0, 0.13, 0.72, 0.85], image.height):
        line = generate_random_words(rng, 4).upper()
        ImageDraw.Draw(image).text(
            (4, top), line, "white", font, stroke_width=5, stroke_fill="black"
        )
    return compress_as_jpeg(np.array(image), 80)


def replace_background(picture: Picture, seed: int) -> Pixels:
    """Return an oval third of `picture`: on white if `seed` is odd, else on a random picture."""
    image = Image.fromarray(picture.pixels)
    background = Image.fromarray(
        generate_background(np.random.default_rng(seed)) | np.uint8(255 * (seed % 2))
    )
    oval = Image.radial_gradient("L").resize(image.size).point(lambda level: 255 * (level < 118))
    return compress_as_jpeg(
        np.array(Image.composite(image, background.resize(image.size), oval)), 80
    )


def apply_wave_warp(picture: Picture, seed: int) -> Pixels:
    """Return `picture` displaced by up to 1.5% of its height, in two waves of phase `seed`."""
    height, width = picture.pixels.shape[:2]
    y, x = np.indices((height, width), np.float32)
    shift_x, shift_y = (
        0.015 * height * np.sin(4 * np.pi * position + seed) for position in (y / height, x / width)
    )
    remap_options = cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT
    return compress_as_jpeg(
        np.asarray(cv2.remap(picture.pixels, x + shift_x, y + shift_y, *remap_options), np.uint8),
        80,
    )


def make_edit_function(*edit_names: str) -> Callable[[Picture, int], Pixels]:
    """Return a function of a picture and a seed that applies `edit_names`, then JPEG 80."""

    def apply_edits(picture: Picture, seed: int) -> Pixels:
        rng = np.random.default_rng(seed)
        return compress_as_jpeg(
            generate_edited_cue(picture, "", edit_names, generate_background(rng), rng)[0].pixels,
            80,
        )

    return apply_edits


type CueTransforms = dict[str, Callable[[Picture, int], Pixels]]
SEVERE_TRANSFORMS: CueTransforms = {
    "captioned": add_captions,
    "cut out": replace_background,
    "wavy": apply_wave_warp,
}
DEFAULT_TRANSFORMS: CueTransforms = {
    "exact": lambda picture, _: picture.pixels,
    "exact, less a margin": lambda picture, _: picture.pixels[5:-3, 7:-2],
    "JPEG 80": make_edit_function(),
    "straightened": make_edit_function("straighten"),
    "thumbnail": make_edit_function("thumbnail"),
}


def save_pictures(
    output_directory: Path, pictures: Sequence[Picture], transform: Callable[[Picture, int], Any]
) -> Path:
    """Save each of `pictures` under `transform` in the new `output_directory`; return that."""
    output_directory.mkdir()
    for number, picture in enumerate(pictures):
        Image.fromarray(transform(picture, number)).save(
            output_directory / picture.name, compress_level=1
        )
    return output_directory


def add_transparent_hole(picture: Picture, _: int) -> Pixels:
    """Return `picture` as RGBA, with a transparent hole where a form has its second entry."""
    pixels = np.dstack([picture.pixels, np.full(picture.pixels.shape[:2], 255, np.uint8)])
    pixels[280:306, 140:300] = 0
    return pixels


def evaluate_template(
    label: str,
    stored: Sequence[Picture],
    unseen: Sequence[Picture],
    cue_count: int,
    transforms: CueTransforms = DEFAULT_TRANSFORMS,
) -> None:
    """Print a row under `label` for each of `transforms`, applied to `cue_count` of the `stored`
    pictures and to all `unseen` ones."""
    directory = Path(label.replace(" ", "-").replace(",", ""))
    directory.mkdir()
    memory = directory / "memory.zarr"
    picture_directory = save_pictures(directory / "stored", stored, DEFAULT_TRANSFORMS["exact"])
    run_command(
        f"cliste encode {picture_directory} -o {directory}/l.zarr | cliste bind -o {memory}"
    )
    queried = stored[:: max(1, len(stored) // cue_count)][:cue_count]
    for number, (transform_name, transform) in enumerate(transforms.items()):
        picture_directory = save_pictures(directory / str(number), [*queried, *unseen], transform)
        output = run_command(
            f"cliste cue-retrieve {picture_directory} --memory {memory} --json", (0, 1)
        ).stdout
        counts: Counter[str] = Counter()
        for answer in map(json.loads, output.splitlines()):
            is_correct, is_match = (
                answer["hits"][0]["name"] == answer["cue"],
                answer["verdict"] == "match",
            )
            is_unseen = answer["cue"] in {picture.name for picture in unseen}
            counts["unseen" if is_unseen else "right" if is_correct else "wrong"] += is_match
            counts["first"] += is_correct
        cells = (f"{counts[key]}/{len(queried)}" for key in ("first", "right", "wrong"))
        print_row(label, transform_name, *cells, f"{counts['unseen']}/{len(unseen)}")
    if len(stored) == 50 and transforms is DEFAULT_TRANSFORMS:
        picture_directory = save_pictures(
            directory / "torn", [*queried[:10], *unseen[:10]], add_transparent_hole
        )
        run_command(
            f"cliste complete {picture_directory} --fill smooth --memory {memory}"
            f" -o {directory}/filled.zarr"
        )
        sources = json.loads((directory / "filled.zarr/zarr.json").read_text())["attributes"][
            "recalled"
        ]
        correct_count = sum(name == source for name, source in sources.items())
        wrong_count = len(sources) - correct_count
        print(f"{label}: {correct_count}/10 filled from themselves, {wrong_count} from another")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--cues", type=int, default=20)
    parser.add_argument("--design", type=int, default=1, help="0 was used to set the thresholds")
    with enter_workspace(parser) as arguments:
        count, template_seed = arguments.cues, arguments.design
        print_table_header(
            "stored", "cue", "first hit right", "right match", "wrong match", "unseen that match"
        )
        for draw_picture, size in ((draw_form, 50), (draw_form, 2000), (draw_chat, 50)):
            pictures = [draw_picture(number, template_seed) for number in range(size + count)]
            evaluate_template(
                f"{size:,} {draw_picture.__name__.removeprefix('draw_')}s",
                pictures[:size],
                pictures[size:],
                count,
            )
        paths = sorted(Path("data/cid22").glob("*.jpg"))[: 50 + count]
        photos = [
            Picture(f"{path.stem}.png", np.array(Image.open(path).convert("RGB"))) for path in paths
        ]
        watermarked = list(map(add_watermark, photos))
        evaluate_template("50 watermarked", watermarked[:50], watermarked[50:], count)
        evaluate_template("50 photographs", photos[:50], photos[50:], 50, SEVERE_TRANSFORMS)
        templates = {
            "watermarked": watermarked[: 1 + count],
            "framed": list(map(add_frame, photos[: 1 + count])),
            "chat": [draw_chat(number, template_seed) for number in range(1 + count)],
            "plot": list(map(draw_plot, range(1 + count))),
        }
        for template_name, (stored, *unseen) in templates.items():
            evaluate_template(
                f"one {template_name}",
                [stored],
                unseen,
                1,
                {name: DEFAULT_TRANSFORMS[name] for name in ("JPEG 80", "thumbnail")},
            )
        with av.open("data/video/vtest.avi") as clip:
            decoded = (
                frame.to_ndarray(format="rgb24") for frame in islice(clip.decode(video=0), 150)
            )
            frames = [
                Picture(f"{n:03}.png", np.asarray(frame, np.uint8))
                for n, frame in enumerate(decoded)
            ]
        evaluate_template("150 frames", frames, [], count)


if __name__ == "__main__":
    main()
