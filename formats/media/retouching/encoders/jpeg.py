"""The JPEG encoder.

A JPEG source keeps its quantisation tables and its unchanged YCbCr samples, unless it is YCCK or
its orientation had to be applied.
"""

import io
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin
lazy import av

from cliste_cli.formats.media.decoders.ifd import EXIF_PREFIX
from cliste_cli.formats.media.decoders.jpeg import JpegFile
from cliste_cli.formats.media.retouching.editable import EditablePicture
from cliste_cli.formats.media.retouching.encoders.generic import RECOMPRESSION_LOSS, to_pillow_image
from cliste_cli.formats.media.retouching.metadata import JPEG_RESOURCES_PREFIX, JPEG_XMP_PREFIX
from cliste_cli.formats.media.saving import LOSSY_SAVE_OPTIONS

MAX_SEGMENT_BYTES = 65533  # of a segment's payload
RGB_TO_YCBCR = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)
# In 8-bit levels. FFmpeg's chroma is used only if it is closer than this to libjpeg's.
MAX_MEAN_CHROMA_ERROR = 8


def encode_picture(picture: EditablePicture) -> bytes:
    """Return `picture` as a JPEG file."""
    metadata, image = picture.metadata, to_pillow_image(picture)
    options = dict[str, Any](LOSSY_SAVE_OPTIONS)
    if picture.format_name == "JPEG" and metadata.jpeg_stream:
        image, options = _match_original_encoding(picture, image)
    else:
        metadata.losses.append(RECOMPRESSION_LOSS)
    segments = [  # the description, marker (APP1, APP13 or COM), prefix and data of each
        ("EXIF", 0xE1, EXIF_PREFIX, metadata.exif),
        ("XMP", 0xE1, JPEG_XMP_PREFIX, metadata.xmp),
        ("IPTC", 0xED, JPEG_RESOURCES_PREFIX, b"".join(metadata.photoshop_resources.values())),
        ("the comment", 0xFE, b"", metadata.texts.get("Comment", "").encode()),
    ]
    encoded_segments = b""
    for description, marker, prefix, data in segments:
        payload = prefix + data
        if len(payload) > MAX_SEGMENT_BYTES:
            metadata.losses.append(
                f"{description}, whose {len(payload):,} bytes exceed {MAX_SEGMENT_BYTES:,}"
            )
        elif data:
            encoded_segments += struct.pack(">BBH", 0xFF, marker, 2 + len(payload)) + payload
    dpi = metadata.dpi or (0, 0)
    options |= {"extra": encoded_segments, "icc_profile": picture.profile, "dpi": dpi}
    # Optimised and progressive encoding fail if the file outgrows the buffer that Pillow estimates.
    with suppress(OSError):
        image.save(file := io.BytesIO(), "JPEG", optimize=True, **options)
        return file.getvalue()
    image.save(file := io.BytesIO(), "JPEG", **options | {"progressive": False})
    return file.getvalue()


def _match_original_encoding(
    picture: EditablePicture, image: Image.Image
) -> tuple[Image.Image, dict[str, Any]]:
    """Return the image and save options that reproduce the source JPEG most closely.

    With the original tables and samples, the pixels outside the hole barely change.
    """
    original = JpegFile(io.BytesIO(picture.metadata.jpeg_stream))
    # `layer` has each component's ID, two sampling factors, and quantisation table index.
    tables = [original.quantization[component[3]] for component in original.layer]
    # Pillow uses the last table for all remaining components, so omit its repetitions.
    while len(tables) > 1 and tables[-1] == tables[-2] and len(tables) > len(original.quantization):
        tables.pop()
    subsampling = JpegImagePlugin.get_sampling(original)  # 0: 4:4:4, 1: 4:2:2, 2: 4:2:0, -1: other
    adobe_transform = original.info.get("adobe_transform")
    options = {"qtables": tables, "progressive": "progressive" in original.info}
    if image.mode == "CMYK" and adobe_transform:  # YCCK, which Pillow cannot write
        picture.metadata.losses.append(RECOMPRESSION_LOSS)
        return image, dict(LOSSY_SAVE_OPTIONS)
    if image.mode != "RGB":
        return image, options
    if adobe_transform == 0 or bytes(component[0] for component in original.layer) == b"RGB":
        return image, options | {"keep_rgb": True, "subsampling": 0}
    if subsampling < 0:
        picture.metadata.losses.append("its unusual chroma subsampling")
    original.draft("YCbCr", None)
    samples = np.array(original)
    if subsampling > 0:  # the code then equals the vertical subsampling factor
        _restore_stored_chroma(samples, picture.metadata.jpeg_stream, row_factor=subsampling)
    changed_samples = picture.samples.values[picture.changed_mask] @ RGB_TO_YCBCR.T + (0, 128, 128)
    samples[picture.changed_mask] = changed_samples.round().clip(0, 255)
    ycbcr_image = Image.frombytes("YCbCr", image.size, samples.tobytes())
    return ycbcr_image, options | {"subsampling": max(subsampling, 0)}


def _restore_stored_chroma(samples: NDArray[np.uint8], stream: bytes, row_factor: int) -> None:
    """Set the chroma of the YCbCr `samples`, (height, width, 3), to that in the JPEG `stream`.

    Each stored value is repeated over `row_factor` rows and 2 columns. libjpeg upsamples chroma by
    interpolation, so subsampling it again would blur it. FFmpeg returns the planes as stored.
    """
    with suppress(av.FFmpegError, ValueError):  # FFmpeg does not support every JPEG variant
        (frame,) = av.VideoCodecContext.create("mjpeg", "r").decode(av.Packet(stream))
        for channel, plane in enumerate(frame.planes[1:], 1):
            stored = np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)
            upsampled = stored[: -(-len(samples) // row_factor)].repeat(row_factor, 0).repeat(2, 1)
            upsampled = upsampled[: len(samples), : samples.shape[1]]
            mean_error = np.abs(upsampled[::8] - samples[::8, :, channel].astype(np.int16)).mean()
            if mean_error < MAX_MEAN_CHROMA_ERROR:
                samples[..., channel] = upsampled
