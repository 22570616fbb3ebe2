"""Converting arrays, tensors and Pillow images to pictures, by the same rules as files."""

from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.media.decoders.metadata import read_orientation
from cliste_cli.formats.media.decoders.raster import MAX_UINT16, DecodeError, Raster, SampleArray
from cliste_cli.formats.media.input_types import InMemoryPicture
from cliste_cli.formats.media.normalisation import (
    DecodeOptions,
    apply_colour_profile,
    convert_to_srgb,
    downscale_picture,
)
from cliste_cli.picture import Picture


def convert_to_picture(item: InMemoryPicture, name: str, decode_options: DecodeOptions) -> Picture:
    """Return `item` as an upright 8-bit sRGB picture called `name`. `item` is not modified."""
    try:
        if isinstance(item, Picture):
            picture = apply_colour_profile(_validate_picture(replace(item, name=name)))
            if not decode_options.should_hide_transparent:
                picture = picture.composite_over_white()
        else:
            picture = convert_to_srgb(convert_to_raster(item, decode_options), name, decode_options)
    except (DecodeError, OSError) as error:  # a Pillow image reads its file lazily
        raise InputError(f"{name}: {error}") from error
    height, width = picture.pixels.shape[:2]
    return downscale_picture(picture, decode_options.compute_downscale_factor((height, width), ""))


def convert_to_raster(item: InMemoryPicture, decode_options: DecodeOptions) -> Raster:
    """Return `item` as a decoder would return it. The result may share memory with `item`."""
    if isinstance(item, Image.Image):
        return _convert_pillow_image(item)
    if not isinstance(item, Picture):
        return Raster(_convert_array(item, decode_options))
    values = item.pixels[..., :1] if item.is_grey else item.pixels
    if item.hidden is not None:
        values = np.dstack([values, np.logical_not(item.hidden) * np.uint8(255)])
    return Raster(SampleArray.from_array(values, 255), item.icc_profile)


def _validate_picture(picture: Picture) -> Picture:
    """Return `picture` with contiguous pixels, zero where hidden, or raise `DecodeError`."""
    pixels, hidden = np.ascontiguousarray(picture.pixels), picture.hidden
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise DecodeError(f"pixels are {pixels.dtype} {pixels.shape}, not uint8 (height, width, 3)")
    if hidden is not None and np.shape(hidden) != pixels.shape[:2]:
        raise DecodeError(f"hidden has the shape {np.shape(hidden)}, not {pixels.shape[:2]}")
    picture = replace(picture, pixels=pixels, hidden=None)
    return picture if hidden is None else picture.hide(np.asarray(hidden, bool))


def _convert_pillow_image(image: Image.Image) -> Raster:
    image.load()  # applies a TIFF's orientation, and reads EXIF at the end of a PNG
    orientation = read_orientation(image.info.get("exif"), image.info.get("xmp"))
    is_high_bit_depth = image.mode.startswith(("I", "F"))
    content = (
        SampleArray.from_array(np.asarray(image), 1 if image.mode == "F" else MAX_UINT16)
        if is_high_bit_depth
        else image
    )
    return Raster(content, image.info.get("icc_profile"), orientation)


def _convert_array(item: Any, decode_options: DecodeOptions) -> SampleArray:
    """Return the samples of an array or tensor. A mask may also have any integer type."""
    if hasattr(item, "detach"):  # a tensor, which may be bfloat16, a type that NumPy lacks
        item = (item.float() if item.is_floating_point() else item).numpy(force=True)
    values = np.asarray(item)
    if values.ndim == 3 and values.shape[0] <= 4 < values.shape[2]:  # channels first, as in torch
        values = np.moveaxis(values, 0, -1)
    if values.ndim not in (2, 3) or values.shape[2:] > (4,) or not values.size:
        raise DecodeError(f"the shape {values.shape} is not (height, width) with up to 4 channels")
    if values.dtype.kind in "bf" or (
        decode_options.is_mask and values.dtype.kind in "iu" and values.dtype != np.uint8
    ):
        return SampleArray.from_array(
            values.astype(np.uint8) if values.dtype == bool else values, 1
        )
    if values.dtype.kind != "u" or values.itemsize > 2:
        raise DecodeError(f"the values are {values.dtype}; give uint8, uint16 or floats in 0..1")
    return SampleArray.from_array(values, np.iinfo(values.dtype).max)
