"""Encoders for the formats that need only one library call, and conversions that all share."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
lazy import imagecodecs
lazy import pillow_heif

from cliste_cli.formats.media.decoders.ifd import EXIF_PREFIX
from cliste_cli.formats.media.retouching.editable import EditablePicture
from cliste_cli.formats.media.saving import LOSSY_SAVE_OPTIONS, PDF_SAVE_OPTIONS

RECOMPRESSION_LOSS = "the exact pixels outside the hole, since all are compressed again"
RGBA_DISTANCE_WEIGHTS = 1, 1, 1, 16  # of each channel's squared difference from a palette entry


def to_pillow_image(picture: EditablePicture) -> Image.Image:
    """Return a copy of the 8-bit samples of `picture` as a Pillow image."""
    samples = picture.samples
    mode = samples.mode + "A" * (samples.alpha is not None)
    return Image.frombytes(mode, samples.values.shape[1::-1], samples.values.tobytes())


def _encode_image(image: Image.Image, format_name: str, **options: Any) -> bytes:
    """Return `image` encoded by Pillow. Options with an empty value are omitted."""
    set_options = {key: value for key, value in options.items() if value}
    image.save(file := io.BytesIO(), format_name, **set_options)
    return file.getvalue()


def compute_palette_indices(
    picture: EditablePicture, palette: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    """Return the index, (height, width), of each pixel's nearest colour in `palette`.

    `palette` is RGBA, (colours, 4). An unchanged pixel of `picture` keeps its exact colour.
    """
    packed_pixels = np.asarray(to_pillow_image(picture).convert("RGBA")).view(np.uint32)[..., 0]
    packed_colours = np.unique(packed_pixels)
    rgba = packed_colours.view(np.uint8).reshape(-1, 4).astype(int)
    min_distances = np.full(len(packed_colours), np.inf)
    nearest_indices = np.zeros(len(packed_colours), np.uint8)
    for index, entry in enumerate(palette):
        distances = np.square(rgba - entry) @ RGBA_DISTANCE_WEIGHTS
        nearest_indices[distances < min_distances] = index
        min_distances = np.minimum(min_distances, distances)
    return nearest_indices[np.searchsorted(packed_colours, packed_pixels)]


def _build_metadata_options(picture: EditablePicture) -> dict[str, Any]:
    """Return the save options for the EXIF, XMP and ICC profile that `picture` has."""
    metadata = picture.metadata
    options = {
        "exif": metadata.exif and EXIF_PREFIX + metadata.exif,
        "xmp": metadata.xmp,
        "icc_profile": picture.profile,
    }
    return {key: value for key, value in options.items() if value}


def encode_webp(picture: EditablePicture) -> bytes:
    """Return `picture` as a lossless WebP file."""
    options = _build_metadata_options(picture)
    return _encode_image(to_pillow_image(picture), "WEBP", lossless=True, exact=True, **options)


def encode_avif(picture: EditablePicture) -> bytes:
    """Return `picture` as a lossy AVIF file, without chroma subsampling."""
    picture.metadata.losses.append(RECOMPRESSION_LOSS)
    options = LOSSY_SAVE_OPTIONS | _build_metadata_options(picture)
    return _encode_image(to_pillow_image(picture), "AVIF", subsampling="4:4:4", **options)


def encode_heic(picture: EditablePicture) -> bytes:
    """Return `picture` as a lossy HEIC file of 8, 10 or 12 bits per sample."""
    picture.metadata.losses.append(RECOMPRESSION_LOSS)
    samples, options = picture.samples, LOSSY_SAVE_OPTIONS | _build_metadata_options(picture)
    mode = samples.mode + "A" * (samples.alpha is not None)
    if samples.values.itemsize > 1:  # 16-bit samples; `picture.white_level` is the source's
        mode, options["bit_depth"] = f"{mode};16", 10 if picture.white_level < 1024 else 12
    size, file = samples.values.shape[1::-1], io.BytesIO()
    pillow_heif.encode(mode, size, samples.values.tobytes(), file, **options)
    return file.getvalue()


def encode_jpeg2000(picture: EditablePicture) -> bytes:
    """Return `picture` as a lossless JP2 file."""
    colour_spaces = imagecodecs.JPEG2K.CLRSPC
    return bytes(
        imagecodecs.jpeg2k_encode(
            picture.samples.values,
            codecformat="jp2",
            colorspace=colour_spaces.GRAY if picture.samples.mode == "L" else colour_spaces.SRGB,
            reversible=True,
        )
    )


def encode_pnm(picture: EditablePicture) -> bytes:
    """Return `picture` as a binary PBM, PGM or PPM file."""
    values, white_level = picture.samples.values, int(picture.samples.white_level)
    height, width, channel_count = values.shape
    if white_level == 1 and channel_count == 1:
        return _encode_image(Image.fromarray(values[..., 0] > 0), "PPM")
    header = f"P{5 if channel_count == 1 else 6}\n{width} {height}\n{white_level}\n"
    return header.encode() + values.astype(">u2" if white_level > 255 else "B").tobytes()


def encode_with_pillow(picture: EditablePicture, format_name: str) -> bytes:
    """Return `picture` as a file of `format_name`: GIF, BMP, QOI or PDF."""
    metadata, image = picture.metadata, to_pillow_image(picture)
    options: dict[str, Any] = {"dpi": metadata.dpi, "comment": metadata.texts.get("Comment")}
    if metadata.palette is not None and picture.format_name == format_name:
        image = Image.fromarray(compute_palette_indices(picture, metadata.palette))
        image.putpalette(metadata.palette[:, :3].tobytes())
        if len(transparent_indices := np.flatnonzero(metadata.palette[:, 3] == 0)):
            image.info["transparency"] = int(transparent_indices[0])
    elif format_name == "QOI":
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif format_name != "BMP":
        metadata.losses.append(RECOMPRESSION_LOSS)
        options |= PDF_SAVE_OPTIONS
    return _encode_image(image, format_name, **options)
