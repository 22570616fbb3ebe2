"""Create the datasets of the continuing study, from the data directory or from scikit-image."""

import argparse
from collections.abc import Iterable
from itertools import islice, product
from pathlib import Path

import av
import numpy as np
from PIL import Image
lazy import skimage.data

from cliste_cli.continual.splits import DataSplit, assign_splits
from cliste_cli.formats.media.listing import PICTURE_SUFFIXES
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.stores.pictures_store import create_entry
from cliste_cli.synth.plain import simulate_underexposure

FRAME_STRIDE = 40
FRAMES_PER_CLIP = 3


def save_images(output_directory: Path, images: Iterable[Image.Image]) -> None:
    """Write `images` as numbered PNG files into the new `output_directory`."""
    output_directory.mkdir(parents=True)
    for index, image in enumerate(images):
        image.save(output_directory / f"{index:04d}.png", compress_level=1)


def save_frames(output_directory: Path, frames: list[Image.Image]) -> None:
    """Write `frames` into the new `output_directory`, with the second one underexposed."""
    frames[1] = Image.fromarray(
        simulate_underexposure(np.asarray(frames[1]), np.random.default_rng(4))
    )
    save_images(output_directory, frames)


def read_clip_frames(path: Path) -> list[Image.Image]:
    """Return the first `FRAMES_PER_CLIP` frames, `FRAME_STRIDE` apart, of the video at `path`."""
    with av.open(path) as clip:
        frames = islice(clip.decode(video=0), 0, FRAMES_PER_CLIP * FRAME_STRIDE, FRAME_STRIDE)
        return [frame.to_image() for frame in frames]


def select_training_split(paths: list[Path]) -> list[Path]:
    """Return the training split of `paths`. The methods were tuned on the other two splits."""
    digests = {picture.name: create_entry(picture).content for picture in PictureSources(paths)}
    splits = assign_splits(digests.values())
    return [path for path in paths if splits[digests[path.name]] is DataSplit.training]


def create_datasets_from_data(data_directory: Path, output_directory: Path, max_count: int) -> None:
    """Create datasets of at most `max_count` pictures from `data_directory`, mostly as links."""

    def list_pictures(name: str) -> list[Path]:
        directory = data_directory / name
        paths = sorted(path for path in directory.glob("*") if path.suffix in PICTURE_SUFFIXES)
        if not paths:
            raise SystemExit(f"{directory}: no pictures; DATA must name the data directory")
        return paths

    datasets = {
        "first": list_pictures("flowers")[1::2],
        # The methods were tuned with a memory of the other flowers.
        "remembered": list_pictures("flowers")[::2],
        "new": select_training_split(list_pictures("train/flickr")),
        "kodak": list_pictures("kodak"),
        "cid22": list_pictures("cid22"),
        "generation-1": list_pictures("train/flickr")[:200],
        "generation-2": list_pictures("train/gb82"),
        "generation-4": list_pictures("train/clic"),
    }
    for name, paths in datasets.items():
        (output_directory / name).mkdir(parents=True)
        for path in paths[:max_count]:
            (output_directory / name / path.name).symlink_to(path.resolve())
    clips = [read_clip_frames(path) for path in sorted((data_directory / "video").glob("*"))]
    interleaved_frames = [frame for frames in zip(*clips, strict=True) for frame in frames]
    save_frames(output_directory / "video", interleaved_frames[:max_count])


def create_datasets_from_samples(output_directory: Path, max_count: int) -> None:
    """Create datasets of at most `max_count` disjoint tiles of scikit-image's sample pictures."""

    def open_sample(name: str) -> Image.Image:
        return Image.open(Path(skimage.data.data_dir) / name).convert("RGB")

    def crop_tiles(*names: str, tile_size: int = 96) -> list[Image.Image]:
        return [
            image.crop((left, top, left + tile_size, top + tile_size))
            for image in map(open_sample, names)
            for top, left in product(
                *(range(0, side - tile_size + 1, tile_size) for side in image.size[::-1])
            )
        ]

    narrow_domain = crop_tiles("ihc.png", "hubble_deep_field.jpg")
    datasets = {
        "first": narrow_domain[::2],
        "remembered": narrow_domain[1::2],
        "new": crop_tiles("astronaut.png", "coffee.png", "rocket.jpg"),
        "cat": crop_tiles("chelsea.png"),
        "grey": crop_tiles("camera.png", "coins.png", tile_size=128),
        "generation-1": crop_tiles("astronaut.png", "coffee.png"),
        "generation-2": crop_tiles("brick.png", "grass.png"),
        "generation-4": crop_tiles("rocket.jpg", "gravel.png"),
    }
    for name, images in datasets.items():
        save_images(output_directory / name, images[:max_count])
    scene = open_sample("motorcycle_left.png")
    pan_frames = [scene.crop((40 * i, 20 * i, 40 * i + 480, 20 * i + 360)) for i in range(6)]
    save_frames(output_directory / "video", pan_frames[:max_count])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--data", default="", help="the data directory; by default none")
    parser.add_argument(
        "--most", dest="max_count", type=int, default=1000, help="maximum pictures per dataset"
    )
    arguments = parser.parse_args()
    if arguments.data:
        create_datasets_from_data(
            Path(arguments.data), arguments.output_directory, arguments.max_count
        )
    else:
        create_datasets_from_samples(arguments.output_directory, arguments.max_count)
