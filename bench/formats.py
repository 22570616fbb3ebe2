"""Compare cliste's decoding of every sample file with ImageMagick's, ffmpeg's and libheif's."""

import io
import subprocess
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

import numpy as np
from harness import enter_workspace, print_row, print_table_header
from PIL import Image, ImageCms

from cliste_cli.errors import InputError
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.picture import Pixels

MAX_MEAN_ERROR = 3.0  # in 8-bit levels; decoders differ in chroma upsampling and rounding
# Each writes the first frame of the file $0 to stdout as a PNG. Like viewers, they ignore gAMA.
REFERENCE_COMMANDS = (
    "convert $0[0] +repage -auto-orient -intent perceptual -profile srgb.icc -strip png32:-",
    "ffmpeg -v error -i $0 -frames:v 1 -pix_fmt rgba -c:v png -f image2pipe -",
    "heif-convert --quiet $0 heif.png >&2 && convert heif.png png32:-",
)


def decode_with_references(path: Path) -> list[Pixels]:
    """Return the pixels of `path`, composited over white, from each tool that can read it."""
    results = []
    for command in REFERENCE_COMMANDS:
        if png_data := subprocess.run(["sh", "-c", command, path], capture_output=True).stdout:
            image = Image.open(io.BytesIO(png_data)).convert("RGBA")
            background = Image.new("RGBA", image.size, "white")
            results.append(np.asarray(Image.alpha_composite(background, image))[..., :3])
    return results


def compare_with_references(path: Path) -> tuple[str, str]:
    """Return the outcome for `path` ("agrees", "differs" or "refused"), and any reason."""
    try:
        pixels = next(iter(PictureSources([path]))).pixels
    except InputError as error:
        return "refused", str(error).removeprefix(f"{path}: ")
    references = decode_with_references(path)
    mean_errors = [
        abs(reference - pixels.astype(float)).mean()
        for reference in references
        if reference.shape == pixels.shape
    ]
    if mean_errors and min(mean_errors) < MAX_MEAN_ERROR:
        return "agrees", ""
    shapes = f"{pixels.shape} against {[reference.shape for reference in references]}"
    return "differs", f"by {min(mean_errors):.1f} levels" if mean_errors else shapes


def main() -> None:
    """Print each file that is refused or differs, and then the count of each outcome."""
    with enter_workspace(ArgumentParser(description=__doc__)):
        profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
        Path("srgb.icc").write_bytes(profile.tobytes())
        outcome_counts: Counter[str] = Counter()
        print_table_header("file", "outcome", "reason")
        for path in sorted(Path("data/formats").glob("*/*")):
            if path.suffix != ".txt":
                outcome, reason = compare_with_references(path)
                outcome_counts[outcome] += 1
                if reason:
                    print_row(path.relative_to("data/formats"), outcome, reason)
        print_table_header("files", *outcome_counts)
        print_row(outcome_counts.total(), *outcome_counts.values())


if __name__ == "__main__":
    main()
