"""The HEIC decoder: libheif, which also applies the container's rotation, mirroring and crop."""

from typing import BinaryIO

import numpy as np
import pillow_heif

from cliste_cli.formats.media.decoders import cicp
from cliste_cli.formats.media.decoders.metadata import read_capture_time
from cliste_cli.formats.media.decoders.raster import PictureFileHeader, Raster, SampleArray


def read_header(file: BinaryIO) -> PictureFileHeader:
    """Return the header of the HEIC `file`."""
    heif = pillow_heif.open_heif(file)
    return PictureFileHeader(
        {0: heif.size}, len(heif) > 1, read_capture_time(heif.info.get("exif"))
    )


def decode_page(file: BinaryIO, page_index: int, max_downscale: float) -> Raster:
    """Return the primary image of `file`, at full size and at its own bit depth."""
    heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    profile, cicp_codes = heif.info.get("icc_profile"), heif.info.get("nclx_profile")
    if cicp_codes and not profile:
        profile = cicp.build_icc_profile(
            cicp_codes["color_primaries"], cicp_codes["transfer_characteristics"]
        )
    values = np.asarray(heif)
    white_level = 255 if values.dtype == np.uint8 else 2 ** heif.info["bit_depth"] - 1
    return Raster(SampleArray.from_array(values, white_level, heif.premultiplied_alpha), profile)
