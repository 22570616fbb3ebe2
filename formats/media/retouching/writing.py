"""Saving a retouched picture with all that the output format supports, and logging what is lost."""

import logging
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from cliste_cli.errors import InputError, attach_filename_to_errors
from cliste_cli.formats.media.decoders.metadata import read_orientation
from cliste_cli.formats.media.decoders.raster import MAX_UINT16, SampleArray
from cliste_cli.formats.media.retouching import exif
from cliste_cli.formats.media.retouching.editable import ORIENTATION_STRIDES, EditablePicture
from cliste_cli.formats.media.retouching.encoders import generic, jpeg, png, tiff
from cliste_cli.formats.media.saving import require_output_format
from cliste_cli.picture import Picture

log = logging.getLogger(__name__)


class FormatEncoder(NamedTuple):
    """The encoder of an output format, and what it can preserve."""

    encode: Callable[[EditablePicture], bytes]
    max_bit_depth: int  # per sample
    # Separated by spaces: alpha, cmyk, orientation, profile, exif, xmp, iptc, dpi, comment, texts.
    capabilities: str


FORMAT_ENCODERS = {
    "JPEG": FormatEncoder(
        jpeg.encode_picture, 8, "cmyk orientation profile exif xmp iptc dpi comment"
    ),
    "PNG": FormatEncoder(
        png.encode_picture, 16, "alpha orientation profile exif xmp iptc dpi comment texts"
    ),
    "TIFF": FormatEncoder(
        tiff.encode_picture, 64, "alpha cmyk orientation profile exif xmp iptc dpi comment"
    ),
    "WebP": FormatEncoder(generic.encode_webp, 8, "alpha orientation profile exif xmp"),
    "AVIF": FormatEncoder(generic.encode_avif, 8, "alpha profile exif xmp"),
    "HEIC": FormatEncoder(generic.encode_heic, 12, "alpha profile exif xmp"),
    "JPEG 2000": FormatEncoder(generic.encode_jpeg2000, 16, "alpha"),
    "PNM": FormatEncoder(generic.encode_pnm, 16, ""),
    "GIF": FormatEncoder(
        partial(generic.encode_with_pillow, format_name="GIF"), 8, "alpha comment"
    ),
    "BMP": FormatEncoder(partial(generic.encode_with_pillow, format_name="BMP"), 8, "dpi"),
    "QOI": FormatEncoder(partial(generic.encode_with_pillow, format_name="QOI"), 8, "alpha"),
    "PDF": FormatEncoder(partial(generic.encode_with_pillow, format_name="PDF"), 8, "dpi"),
}
# Maps `PictureFileFormat.name` to the key of `FORMAT_DECODERS` and `FORMAT_ENCODERS`, if different.
DECODER_FORMAT_NAMES = {"WEBP": "WebP", "HEIF": "HEIC", "JPEG2000": "JPEG 2000", "PPM": "PNM"}


@dataclass(frozen=True)
class RetouchedPicture:
    """An edited picture that is ready for output. It implements `SavablePicture`."""

    editable: EditablePicture
    # If the output has the source's suffix, use the source's format even if that suffix is wrong.
    should_keep_format: bool = False

    @property
    def name(self) -> str:
        """The picture's name."""
        return self.editable.name

    @property
    def area(self) -> int:
        """The pixel count."""
        return self.editable.area

    def to_picture(self) -> Picture:
        """Return the picture as 8-bit sRGB for a pictures store, and log what that loses."""
        source, alpha = self.editable, self.editable.samples.alpha
        losses = _list_metadata_losses(source, [])
        if _get_bit_depth(source) > 8:
            losses.append("more than 8 bits a sample")
        if alpha is not None and ((alpha > 0) & (alpha < source.opaque_level)).any():
            losses.append("partial transparency")
        self._log_losses(losses, "a store")
        return source.to_picture()

    def save(self, path: Path) -> None:
        """Write the picture to `path` in the format of its suffix, and log what that loses."""
        source, format_name = self.editable, require_output_format(path).name
        format_name = DECODER_FORMAT_NAMES.get(format_name, format_name)
        if self.should_keep_format and path.suffix == PurePosixPath(self.name).suffix:
            format_name = source.format_name or format_name
        converted = _convert_for_format(source, format_name)
        try:
            data = FORMAT_ENCODERS[format_name].encode(converted)
        except (OSError, ValueError, RuntimeError, struct.error) as error:
            raise InputError(
                f"{self.name}: cannot be saved as {format_name} ({error}); use .png"
            ) from error
        with attach_filename_to_errors(path):
            path.write_bytes(data)
        self._log_losses(converted.metadata.losses, format_name)

    def _log_losses(self, losses: list[str], destination: str) -> None:
        if losses:
            summary = "; ".join(dict.fromkeys(losses))
            log.warning("%s: not kept in %s: %s", self.name, destination, summary)


def _get_bit_depth(picture: EditablePicture) -> int:
    """Return the bits per sample. Floating-point samples count as 32."""
    values = picture.samples.values
    return 32 if values.dtype.kind == "f" else int(picture.samples.white_level).bit_length()


def _list_metadata_losses(picture: EditablePicture, capabilities: list[str]) -> list[str]:
    """Return the losses recorded so far, plus the metadata that `capabilities` does not cover."""
    metadata = picture.metadata
    is_dpi_in_exif = (
        "exif" in capabilities and metadata.exif and exif.get_dpi(exif.parse_exif(metadata.exif))
    )
    contents_by_capability = {
        "exif": ("EXIF", metadata.exif),
        "xmp": ("XMP", metadata.xmp),
        "iptc": ("IPTC", metadata.photoshop_resources),
        "dpi": ("the resolution", metadata.dpi and not is_dpi_in_exif),
        "comment": ("the comment", "Comment" in metadata.texts),
        "texts": ("texts", metadata.texts.keys() - {"Comment"}),
        "profile": ("the colour profile, so the colours are now sRGB", picture.profile),
    }
    return metadata.losses + [
        description
        for capability, (description, content) in contents_by_capability.items()
        if content and capability not in capabilities
    ]


def _convert_for_format(source: EditablePicture, format_name: str) -> EditablePicture:
    """Return `source` with samples that `format_name` supports, and with the losses listed.

    `source` is not modified, but the result may share memory with it.
    """
    encoder, is_same_format = FORMAT_ENCODERS[format_name], format_name == source.format_name
    capabilities, samples = encoder.capabilities.split(), source.samples
    metadata = replace(source.metadata, losses=_list_metadata_losses(source, capabilities))
    picture = replace(source, metadata=metadata)
    picture.changed_mask = source.changed_mask

    if (alpha := samples.alpha) is not None:
        is_opaque = alpha.min() >= source.opaque_level
        # Alpha that is not blended only marked the hole.
        if is_opaque and not (source.should_blend_alpha and "alpha" in capabilities):
            picture.samples = replace(samples, values=samples.colour, is_premultiplied=False)
    if samples.mode == "CMYK" and "cmyk" not in capabilities:
        metadata.losses.append("CMYK, so the colours are now sRGB")
    should_flatten = picture.samples.alpha is not None and "alpha" not in capabilities
    if should_flatten:
        metadata.losses.append("transparency, which is composited over white")
    if (samples.mode == "CMYK" and ("cmyk" not in capabilities or should_flatten)) or (
        source.profile and "profile" not in capabilities
    ):
        picture.samples = _convert_samples_to_srgb(picture)
        picture.white_level, picture.profile = 255, None

    bit_depth = _get_bit_depth(picture)
    output_bit_depth = max(8, min(encoder.max_bit_depth, bit_depth))
    if _get_bit_depth(source) > output_bit_depth:
        metadata.losses.append(f"more than {output_bit_depth} bits a sample")
    has_native_samples = (
        is_same_format and format_name in ("TIFF", "PNM") and bit_depth <= encoder.max_bit_depth
    )
    if not (has_native_samples or (format_name == "TIFF" and bit_depth == 32)):
        picture.samples = _normalise_samples(picture, output_bit_depth > 8, should_flatten)

    can_keep_orientation = (
        is_same_format
        and "orientation" in capabilities
        and read_orientation(metadata.exif, metadata.xmp) == picture.orientation
    )
    if not can_keep_orientation:
        _apply_orientation(picture)
    picture.samples = replace(picture.samples, values=np.ascontiguousarray(picture.samples.values))
    return picture


def _convert_samples_to_srgb(picture: EditablePicture) -> SampleArray:
    """Return the samples as 8-bit sRGB or grey, with any alpha, in the stored orientation."""
    samples = _normalise_samples(picture, is_16_bit=False, should_flatten=False)
    without_alpha = replace(
        picture, samples=replace(samples, values=samples.colour), orientation=1, white_level=255
    )
    pixels = without_alpha.to_picture().pixels[..., : 1 if samples.mode == "L" else 3]
    return SampleArray.from_array(
        pixels if samples.alpha is None else np.dstack([pixels, samples.alpha]), 255
    )


def _normalise_samples(
    picture: EditablePicture, is_16_bit: bool, should_flatten: bool
) -> SampleArray:
    """Return the samples as uint8, or uint16 with `is_16_bit`, neither inverted nor premultiplied.

    For uint8, `picture.white_level` becomes 255. For uint16, `samples.white_level` becomes 65535,
    so --bits does not rescale them. With `should_flatten`, they are composited over white and have
    no alpha.
    """
    samples = picture.samples
    dtype, white_level = (np.uint16, MAX_UINT16) if is_16_bit else (np.uint8, 255)
    needs_conversion = samples.is_inverted or samples.is_premultiplied or should_flatten
    if (
        samples.values.dtype == dtype
        and samples.white_level == white_level
        and not needs_conversion
    ):
        return samples
    colour = samples.colour / np.float32(samples.white_level if is_16_bit else picture.white_level)
    if samples.alpha is not None:
        opacity = samples.alpha[..., None] / np.float32(picture.opaque_level)
        colour = colour / np.maximum(opacity, 1e-6) if samples.is_premultiplied else colour
    colour = 1 - colour if samples.is_inverted else colour
    if samples.alpha is not None:
        colour = 1 + (colour - 1) * opacity if should_flatten else np.dstack([colour, opacity])
    values = (colour.clip(0, 1) * white_level).round().astype(dtype)
    return SampleArray(values, samples.mode, white_level)


def _apply_orientation(picture: EditablePicture) -> None:
    """Make the samples of `picture` upright, and set the orientation in its metadata to 1.

    The metadata needs this even if `picture.orientation` is 1, since a decoder may have applied it.
    """
    metadata = picture.metadata
    if picture.orientation != 1:
        metadata.jpeg_stream = b""  # its blocks no longer align with the samples
    picture.samples = replace(
        picture.samples, values=picture.get_upright_view(picture.samples.values)
    )
    are_axes_swapped, _, _ = ORIENTATION_STRIDES[picture.orientation]
    if metadata.dpi and are_axes_swapped:
        metadata.dpi = metadata.dpi[1], metadata.dpi[0]
    picture.orientation, metadata.xmp = 1, exif.reset_xmp_orientation(metadata.xmp)
    metadata.exif = metadata.exif and exif.reset_exif_orientation(metadata.exif)
