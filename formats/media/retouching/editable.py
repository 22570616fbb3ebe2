"""A picture in its file's own sample format, which inpainting edits as upright RGB in 0..255."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.media.decoders.raster import DecodeError, Raster, SampleArray
from cliste_cli.formats.media.decoding import format_page_label, open_picture_file
from cliste_cli.formats.media.in_memory import convert_to_raster
from cliste_cli.formats.media.normalisation import DecodeOptions, convert_to_srgb
from cliste_cli.formats.media.retouching.metadata import PictureMetadata, read_metadata
from cliste_cli.formats.media.sources import PictureSource, PictureSources
from cliste_cli.parallel import map_parallel
from cliste_cli.picture import Mask, Picture

type Float32Array = NDArray[np.float32]
type Slices = tuple[slice, slice]  # rows and columns of the upright picture
# By EXIF orientation: whether to swap the axes, and then the row step and the column step.
ORIENTATION_STRIDES = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


@dataclass
class EditablePicture:
    """A picture's stored samples and metadata, with read and write access in upright coordinates.

    With `should_blend_alpha`, alpha is one more channel to fill, and it weights the colours.
    Otherwise alpha 0 marks the hole, and written pixels become opaque.
    """

    name: str
    samples: SampleArray  # in the stored orientation; `write` changes them in place
    white_level: float  # --bits may make this lower than `samples.white_level`
    orientation: int = 1  # EXIF orientation, 1-8
    profile: bytes | None = None  # ICC profile
    format_name: str = ""  # a key of `FORMAT_DECODERS`, or "" if the source is not a file
    metadata: PictureMetadata = field(default_factory=PictureMetadata)
    should_blend_alpha: bool = False

    @classmethod
    def from_raster(
        cls, raster: Raster, name: str, significant_bits: int | None
    ) -> EditablePicture:
        """Return a picture called `name`, which may share the samples of `raster`.

        `significant_bits` is the value of --bits. CIELAB is converted to sRGB.
        """
        content, profile = raster.content, raster.profile
        if isinstance(content, SampleArray):
            values = content.values
            values = np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
            samples = replace(content, values=values)
        elif content.mode == "LAB":
            samples = SampleArray.from_array(
                convert_to_srgb(replace(raster, orientation=1), name, DecodeOptions()).pixels, 255
            )
            profile = None
        else:
            samples = _copy_samples(content)
        white_level = samples.resolve_white_level(significant_bits)
        return cls(name, samples, white_level, raster.orientation, profile)

    @property
    def area(self) -> int:
        """The pixel count."""
        return self.shape[0] * self.shape[1]

    @property
    def shape(self) -> tuple[int, int]:
        """The upright height and width."""
        height, width = self.get_upright_view(self.samples.values).shape[:2]
        return height, width

    @cached_property
    def changed_mask(self) -> Mask:
        """The pixels that `write` has set, in the stored orientation."""
        return np.zeros(self.samples.values.shape[:2], bool)

    @cached_property
    def opaque_level(self) -> float:
        """The alpha of an opaque pixel. Alpha may use the full range even if the colours do not."""
        alpha = self.samples.alpha
        return (
            self.samples.white_level
            if alpha is not None and alpha.max() > self.white_level
            else self.white_level
        )

    def get_upright_view(self, stored_values: NDArray[Any]) -> NDArray[Any]:
        """Return a view of `stored_values` (height, width, ...) with the orientation applied."""
        should_swap_axes, row_step, column_step = ORIENTATION_STRIDES[self.orientation]
        view = stored_values.swapaxes(0, 1) if should_swap_axes else stored_values
        return view[::row_step, ::column_step]

    def compute_transparent_mask(self) -> Mask | None:
        """Return the upright mask of pixels whose 8-bit alpha is 0, or None if there are none."""
        if (alpha := self.samples.alpha) is None:
            return None
        mask = self.get_upright_view(alpha) < self.opaque_level / 510  # half an 8-bit level
        return np.ascontiguousarray(mask) if mask.any() else None

    def to_picture(self, should_ignore_profile: bool = False) -> Picture:
        """Return an upright 8-bit picture with alpha 0 hidden. It may share memory with `samples`.

        The colours are converted to sRGB unless `should_ignore_profile` is set.
        """
        profile = None if should_ignore_profile else self.profile
        significant_bits = int(self.white_level).bit_length() if self.white_level > 255 else None
        raster = Raster(replace(self.samples), profile, self.orientation)
        decode_options = DecodeOptions(significant_bits, should_hide_transparent=True)
        return convert_to_srgb(raster, self.name, decode_options)

    def read(self, slices: Slices) -> Float32Array:
        """Return the region `slices` as (height, width, channels), in 0..255.

        The channels are RGB, with no ICC profile applied, then black for CMYK. With
        `should_blend_alpha`, any alpha follows, and RGB is premultiplied by it.
        """
        samples = replace(self.samples, values=self.get_upright_view(self.samples.values)[slices])
        colour = samples.colour.astype(np.float32) * np.float32(255 / self.white_level)
        opacity = None if samples.alpha is None else samples.alpha[..., None] / self.opaque_level
        if opacity is not None and samples.is_premultiplied:
            colour /= np.maximum(opacity, 1e-6)
        colour = 255 - colour if samples.is_inverted else colour
        if samples.mode == "L":
            colour = colour.repeat(3, 2)
        elif samples.mode == "CMYK":
            colour[..., :3] = (255 - colour[..., :3]) * (256 - colour[..., 3:]) / 256
        if opacity is not None and self.should_blend_alpha:
            colour[..., :3] *= opacity
            colour = np.dstack([colour, 255 * opacity]).astype(np.float32)
        return colour

    def write(self, slices: Slices, mask: Mask, colours: Float32Array) -> None:
        """Set the pixels that `mask` selects in the region `slices` to `colours`.

        `colours` is (selected pixels, channels), with the channels and range of `read`. If it has
        only RGB, the pixels become opaque.
        """
        samples, has_alpha = self.samples, self.samples.alpha is not None
        colours, has_extra_channels = colours.clip(0, 255).astype(np.float64), colours.shape[1] > 3
        is_blended = has_alpha and self.should_blend_alpha and has_extra_channels
        opacity = colours[:, -1:] / 255 if is_blended else np.ones((len(colours), 1))
        colour = np.minimum(colours[:, :3] / np.maximum(opacity, 1e-3), 255)
        if samples.mode == "L":
            colour = colour.mean(1, keepdims=True)
        elif samples.mode == "CMYK":
            black = np.minimum(
                colours[:, 3:4] if has_extra_channels else 255, 255 - colour.max(1, keepdims=True)
            )
            colour = np.hstack([(255 - colour * 256 / (256 - black)).clip(0, 255), black])
        colour = (255 - colour if samples.is_inverted else colour) * (self.white_level / 255)
        colour = colour * opacity if samples.is_premultiplied else colour
        values = np.hstack([colour, opacity * self.opaque_level]) if has_alpha else colour
        is_float = samples.values.dtype.kind == "f"
        self.get_upright_view(samples.values)[slices][mask] = values if is_float else values.round()
        self.get_upright_view(self.changed_mask)[slices][mask] = True


def _copy_samples(image: Image.Image) -> SampleArray:
    if image.mode == "1":
        return SampleArray.from_array(np.array(image).astype(np.uint8), 1)
    if image.mode == "CMYK":
        return SampleArray(np.array(image), "CMYK", 255)
    mode = ("L" if image.mode in ("L", "LA") else "RGB") + "A" * image.has_transparency_data
    return SampleArray.from_array(
        np.array(image if image.mode == mode else image.convert(mode)), 255
    )


def iter_editable_pictures(
    sources: PictureSources, names: Iterable[str]
) -> Iterator[EditablePicture]:
    """Yield the pictures of `sources` called `names`. Bad files go to `sources.input_errors`."""

    def read_or_skip(source: PictureSource) -> EditablePicture | None:
        try:
            return _read_editable_picture(source, sources.decode_options)
        except InputError as error:
            sources.skip(source, error)
            return None

    sources_by_name = {source.name: source for source in sources.items}
    selected_sources = map(sources_by_name.__getitem__, names)
    for is_in_store, group in groupby(selected_sources, lambda source: bool(source.segment)):
        if is_in_store:
            for picture in sources.read_pictures(list(group)):
                yield EditablePicture.from_raster(
                    convert_to_raster(picture, sources.decode_options), picture.name, None
                )
        else:
            yield from filter(None, map_parallel(read_or_skip, group, lambda source: source.area))


def _read_editable_picture(source: PictureSource, decode_options: DecodeOptions) -> EditablePicture:
    significant_bits = decode_options.significant_bits
    if source.in_memory_input is not None:
        raster = convert_to_raster(source.in_memory_input, decode_options)
        if isinstance(content := raster.content, SampleArray):  # never modify the caller's array
            raster = replace(raster, content=replace(content, values=content.values.copy()))
        try:
            editable = EditablePicture.from_raster(raster, source.name, significant_bits)
        except DecodeError as error:
            raise InputError(f"{source.name}: {error}") from error
        pillow_info = getattr(source.in_memory_input, "info", {})
        return replace(editable, metadata=PictureMetadata.from_pillow_info(pillow_info))
    page_label = format_page_label(source.name, source.index)
    with open_picture_file(source.file, page_label) as (file, format_name, decoder):
        editable = EditablePicture.from_raster(
            decoder.decode_page(file, source.index, 1), source.name, significant_bits
        )
        metadata = read_metadata(file, format_name, source.index)
        return replace(editable, format_name=format_name, metadata=metadata)
