"""Conversion of CICP colour codes (ITU-T H.273), as in HEIC, AVIF and PNG, to ICC profiles."""

from functools import cache

import imagecodecs
import numpy as np

from cliste_cli.formats.media.decoders.raster import DecodeError

SRGB_PRIMARIES_CODE = 1
UNSPECIFIED_CODE = 2
D65 = 0.3127, 0.3290
ILLUMINANT_C = 0.310, 0.316
P3_PRIMARIES = (0.680, 0.320), (0.265, 0.690), (0.150, 0.060)
SMPTE_C_PRIMARIES = (0.630, 0.340), (0.310, 0.595), (0.155, 0.070)
CHROMATICITIES_BY_CODE = {  # (x, y) of white, red, green and blue
    SRGB_PRIMARIES_CODE: (D65, (0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    4: (ILLUMINANT_C, (0.67, 0.33), (0.21, 0.71), (0.14, 0.08)),
    5: (D65, (0.64, 0.33), (0.29, 0.60), (0.15, 0.06)),
    6: (D65, *SMPTE_C_PRIMARIES),
    7: (D65, *SMPTE_C_PRIMARIES),
    8: (ILLUMINANT_C, (0.681, 0.319), (0.243, 0.692), (0.145, 0.049)),
    9: (D65, (0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    11: ((0.314, 0.351), *P3_PRIMARIES),
    12: (D65, *P3_PRIMARIES),
    22: (D65, (0.630, 0.340), (0.295, 0.605), (0.155, 0.077)),
}
# This includes the transfer functions of video, which image viewers display as sRGB's.
SRGB_LIKE_TRANSFERS = {0, 1, UNSPECIFIED_CODE, 6, 7, 11, 12, 13, 14, 15}
GAMMA_BY_TRANSFER = {4: 2.2, 5: 2.8, 8: 1.0}
HDR_TRANSFER_NAMES = {16: "PQ", 18: "HLG"}


@cache
def build_icc_profile(primaries: int, transfer: int) -> bytes | None:
    """Return the ICC profile for the CICP codes `primaries` and `transfer`, or None for sRGB.

    Raises `DecodeError` for HDR and for unknown codes.
    """
    primaries = SRGB_PRIMARIES_CODE if primaries in (0, UNSPECIFIED_CODE) else primaries
    if transfer in HDR_TRANSFER_NAMES:
        raise DecodeError(
            f"HDR ({HDR_TRANSFER_NAMES[transfer]}) is not supported; export the picture as SDR"
        )
    is_known_transfer = transfer in SRGB_LIKE_TRANSFERS or transfer in GAMMA_BY_TRANSFER
    if primaries not in CHROMATICITIES_BY_CODE or not is_known_transfer:
        raise DecodeError(
            f"CICP colour primaries {primaries} with transfer function {transfer} are not "
            "supported; export the picture as sRGB"
        )
    if primaries == SRGB_PRIMARIES_CODE and transfer in SRGB_LIKE_TRANSFERS:
        return None
    levels = np.linspace(0, 1, 1024)
    srgb_curve = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    curve = levels ** GAMMA_BY_TRANSFER[transfer] if transfer in GAMMA_BY_TRANSFER else srgb_curve
    white_point, *primary_points = ((x, y, 1.0) for x, y in CHROMATICITIES_BY_CODE[primaries])
    return imagecodecs.cms_profile(
        "rgb",
        whitepoint=white_point,
        primaries=[coordinate for point in primary_points for coordinate in point],
        transferfunction=np.rint(curve * 65535).astype(np.uint16),
    )
