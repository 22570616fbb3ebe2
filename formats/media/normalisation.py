"""Converting a decoder's raster to a picture: 8 bits per sample, sRGB, opaque and upright."""

import hashlib
import io
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from cliste_cli.formats.media.decoders.raster import Raster, SampleArray
from cliste_cli.picture import Mask, Picture, Pixels

STRIP_PIXEL_COUNT = 1 << 20  # converting in strips of this size avoids a second full-size copy
MAX_SRGB_DEVIATION = 2  # in 8-bit levels; a profile that changes no colour by more counts as sRGB
# By EXIF orientation: the transposition that makes the picture upright, whether stored rows
# become columns, and whether their order is reversed.
ORIENTATION_TRANSPOSES = {
    1: (None, False, False),
    2: (Image.Transpose.FLIP_LEFT_RIGHT, False, False),
    3: (Image.Transpose.ROTATE_180, False, True),
    4: (Image.Transpose.FLIP_TOP_BOTTOM, False, True),
    5: (Image.Transpose.TRANSPOSE, True, False),
    6: (Image.Transpose.ROTATE_270, True, True),
    7: (Image.Transpose.TRANSVERSE, True, True),
    8: (Image.Transpose.ROTATE_90, True, False),
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DecodeOptions:
    """Options for decoding pictures."""

    significant_bits: int | None = None  # in 16-bit files
    max_pixels: int | None = None  # overrides `DEFAULT_MAX_PIXELS`
    should_hide_transparent: bool = False  # alpha 0 hides a pixel instead of making it white
    # Ignore the profile and composite over black. Unless the samples are standard 8-bit, their
    # maximum (or 1, if that is higher) is white.
    is_mask: bool = False
    # Maps a picture's longer side, shorter side and format name to its downscale factor.
    downscale_rule: Callable[[int, int, str], float] | None = None

    def compute_downscale_factor(self, size: tuple[int, int], format_name: str) -> float:
        """Return the factor, at least 1, for a `format_name` picture with the two sides `size`."""
        if not self.downscale_rule:
            return 1
        return max(1, self.downscale_rule(max(size), min(size), format_name))


def convert_to_srgb(
    raster: Raster, name: str, decode_options: DecodeOptions, downscale_factor: float = 1
) -> Picture:
    """Return `raster` as an upright 8-bit sRGB picture called `name`.

    Its size is the raster's full size divided by `downscale_factor`, rounded up. Transparency is
    composited over white unless `decode_options` say otherwise. The result may share memory with
    `raster`. Raises `DecodeError` for samples that `SampleArray.resolve_white_level` rejects.
    """
    content = raster.content
    transposition, are_axes_swapped, is_reversed = ORIENTATION_TRANSPOSES[raster.orientation]
    if isinstance(content, SampleArray):
        (height, width), mode = content.values.shape[:2], content.mode
        is_standard_8_bit = content.is_standard_8_bit and mode != "CMYK"
    else:
        (width, height), mode = content.size, _get_colour_mode(content)
        is_standard_8_bit = content.mode in ("RGB", "RGBA", "L", "LA")
    transform = None if decode_options.is_mask else _get_srgb_transform(raster.profile, mode, name)
    hidden: Mask | None = None
    alpha_hash, is_opaque = hashlib.sha256(), True
    if (
        isinstance(content, SampleArray)
        and _is_8_bit_rgb(content)
        and not (transform or transposition is not None)
    ):
        pixels = np.require(content.values, requirements=["C", "W"])
    else:
        pixels = np.empty((width, height, 3) if are_axes_swapped else (height, width, 3), np.uint8)
        for rows, colour, alpha in _iter_strips(content, height, width, decode_options):
            colour = transform.apply(colour) if transform else colour
            colour = _composite_over_background(colour, alpha, decode_options)
            rows = slice(height - rows.stop, height - rows.start) if is_reversed else rows
            slices = (slice(None), rows) if are_axes_swapped else rows
            pixels[slices] = _transpose_to_array(colour, transposition)
            if alpha is None or (min_alpha := alpha.getextrema()[0]) == 255:
                continue
            alpha_hash.update(b"%d %s" % (rows.start, alpha.tobytes()))
            is_opaque = False
            if decode_options.should_hide_transparent and min_alpha == 0:
                hidden = np.zeros(pixels.shape[:2], bool) if hidden is None else hidden
                hidden[slices] = _transpose_to_array(alpha, transposition) == 0
    alpha_digest = "" if is_opaque else alpha_hash.hexdigest()[:16]
    is_grey = is_standard_8_bit and mode == "L"
    picture = Picture(name, pixels, is_grey=is_grey, alpha_digest=alpha_digest)
    picture = picture if hidden is None else picture.hide(hidden)
    stored_size = raster.full_size or (height, width)
    upright_size = (stored_size[1], stored_size[0]) if are_axes_swapped else stored_size
    return downscale_picture(picture, downscale_factor, upright_size)


def downscale_picture(
    picture: Picture, factor: float, full_size: tuple[int, int] | None = None
) -> Picture:
    """Return `picture` at `full_size` / `factor`, rounded up. Partly hidden pixels become hidden.

    `full_size` is the height and width before a decoder's downscaling, by default the picture's.
    """
    if factor == 1:
        return picture
    full_size = full_size or (picture.pixels.shape[0], picture.pixels.shape[1])
    size = math.ceil(full_size[1] / factor), math.ceil(full_size[0] / factor)
    picture = replace(picture, pixels=_resize_array(picture.pixels, size), full_size=full_size)
    if picture.hidden is None:
        return picture
    hidden = _resize_array(picture.hidden * np.uint8(255), size) > 0
    return replace(picture, hidden=None).hide(hidden)


def _resize_array(values: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return `values` at `size` (width, height), by a box filter if the factor is an integer."""
    if values.shape[1::-1] == size:
        return values
    image = Image.fromarray(values)
    factor = max(1, round(max(image.size) / max(size)))
    if (math.ceil(image.width / factor), math.ceil(image.height / factor)) == size:
        return np.array(image.reduce(factor))
    return np.array(image.resize(size, Image.Resampling.HAMMING))


def apply_colour_profile(picture: Picture) -> Picture:
    """Return `picture` converted from its `icc_profile` to sRGB, or unchanged if it has none."""
    if not picture.icc_profile:
        return picture
    values = picture.pixels[..., 0] if picture.is_grey else picture.pixels
    converted = convert_to_srgb(
        Raster(SampleArray.from_array(values, 255), picture.icc_profile),
        picture.name,
        DecodeOptions(),
    )
    return converted if picture.hidden is None else converted.hide(picture.hidden)


def _is_8_bit_rgb(samples: SampleArray) -> bool:
    return samples.is_standard_8_bit and samples.values.shape[2] == 3


def _get_colour_mode(image: Image.Image) -> str:
    """Return the mode of the colour channels of `image`: L, CMYK, LAB or RGB."""
    if image.mode in ("1", "L", "LA", "La"):
        return "L"
    return image.mode if image.mode in ("CMYK", "LAB") else "RGB"


def _iter_strips(
    content: Image.Image | SampleArray, height: int, width: int, decode_options: DecodeOptions
) -> Iterator[tuple[slice, Image.Image, Image.Image | None]]:
    """Yield the rows, the 8-bit colours and any 8-bit alpha of each horizontal strip."""
    strip_height = max(1, STRIP_PIXEL_COUNT // width)
    strips = [slice(top, min(top + strip_height, height)) for top in range(0, height, strip_height)]
    if isinstance(content, SampleArray):
        is_maximum_white = decode_options.is_mask and not content.is_standard_8_bit
        white_level = (
            max(1.0, float(content.colour.max()))
            if is_maximum_white
            else content.resolve_white_level(decode_options.significant_bits)
        )
        yield from ((rows, *content.convert_rows_to_8_bit(rows, white_level)) for rows in strips)
        return
    mode = _get_colour_mode(content)
    for rows in strips:
        strip = content if len(strips) == 1 else content.crop((0, rows.start, width, rows.stop))
        alpha = None
        if content.has_transparency_data:
            strip = strip.convert(mode + "A")
            alpha = strip.getchannel("A")
        yield rows, strip if strip.mode == mode else strip.convert(mode), alpha


def _composite_over_background(
    colour: Image.Image, alpha: Image.Image | None, decode_options: DecodeOptions
) -> Image.Image:
    """Return `colour` as RGB, composited over white, or over black for a mask."""
    colour = colour if colour.mode == "RGB" else colour.convert("RGB")
    if alpha is None:
        return colour
    background = Image.new("RGB", colour.size, "black" if decode_options.is_mask else "white")
    background.paste(colour, mask=alpha)
    return background


def _transpose_to_array(image: Image.Image, transposition: Image.Transpose | None) -> Pixels:
    return np.asarray(image if transposition is None else image.transpose(transposition))


def _get_srgb_transform(
    profile: bytes | None, mode: str, picture_name: str
) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB, or None if it is absent, needless or damaged."""
    try:
        return _build_srgb_transform(profile, mode) if profile else None
    except OSError, ValueError, ImageCms.PyCMSError:
        log.info("%s: its colour profile is damaged; assuming sRGB", picture_name)
        return None


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform, or None if `profile` is sRGB or its colour space is not `mode`."""
    source_profile = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    colour_space = source_profile.profile.xcolor_space.strip()
    if {"GRAY": "L"}.get(colour_space, colour_space).upper() != mode:
        return None
    transform = ImageCms.buildTransform(
        source_profile,
        ImageCms.createProfile("sRGB"),
        mode,
        "RGB",
        flags=ImageCms.Flags.NOCACHE,  # the cache is not thread-safe
    )
    if mode == "RGB":
        test_colours = np.mgrid[0:256:15, 0:256:15, 0:256:15].reshape(3, 1, -1).T
        converted = np.asarray(transform.apply(Image.fromarray(test_colours.astype(np.uint8))))
        if abs(converted - test_colours).max() <= MAX_SRGB_DEVIATION:
            return None
    return transform
