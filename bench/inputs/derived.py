"""Generation of any number of distinct pictures from the training photographs."""

from pathlib import Path

import cv2
import numpy as np

from cliste_cli.parallel import map_parallel


def write_derived_pictures(
    output_directory: Path, start_index: int, picture_count: int, width: int, height: int
) -> None:
    """Write `picture_count` JPEGs of `width` × `height` to `output_directory`.

    They are numbered from `start_index`. Each is a photograph from data/train/flickr, reflected at
    its edges, under a rotation, zoom and shift that its number determines.
    """
    source_paths = sorted(Path("data/train/flickr").glob("*.jpg"))
    centre = width / 2, height / 2
    output_directory.mkdir(exist_ok=True)

    def write_views(first_index: int) -> None:
        """Write all pictures that share the photograph of picture `first_index`."""
        photograph = np.asarray(cv2.imread(str(source_paths[first_index % len(source_paths)])))
        for index in range(first_index, start_index + picture_count, len(source_paths)):
            rng = np.random.default_rng(index)
            transform = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), rng.uniform(0.5, 1.3))
            transform[:, 2] = transform[:, 2] + rng.uniform(60, 240, 2) - centre
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            pixels = cv2.warpAffine(
                photograph, transform, (width, height), None, flags, cv2.BORDER_REFLECT
            )
            output_path = output_directory / f"{index:06d}.jpg"
            cv2.imwrite(str(output_path), pixels, (cv2.IMWRITE_JPEG_QUALITY, 90))

    source_count = min(picture_count, len(source_paths))
    list(map_parallel(write_views, range(start_index, start_index + source_count)))
