"""Other libraries' inpainting methods, as baselines with the signature of `Completer.fill`."""

import cv2
import numpy as np
lazy import gmic
lazy from patchmatch import patch_match

from cliste_cli.picture import Mask, Pixels


def inpaint_telea(pixels: Pixels, hidden: Mask) -> Pixels:
    """Return `pixels`, filled where `hidden` by OpenCV's fast marching method (Telea)."""
    return np.asarray(cv2.inpaint(pixels, hidden.astype(np.uint8), 3, cv2.INPAINT_TELEA), np.uint8)


def inpaint_fsr(pixels: Pixels, hidden: Mask) -> Pixels:
    """Return `pixels`, filled where `hidden` by OpenCV's frequency-selective reconstruction."""
    filled, visible_mask = np.zeros_like(pixels), ~hidden * np.uint8(255)
    xphoto = vars(cv2)["xphoto"]  # only in the contrib build
    xphoto.inpaint(pixels[..., ::-1].copy(), visible_mask, filled, xphoto.INPAINT_FSR_FAST)
    return filled[..., ::-1]


def inpaint_pypatchmatch(pixels: Pixels, hidden: Mask) -> Pixels:
    """Return `pixels`, filled where `hidden` by PyPatchMatch."""
    return np.asarray(patch_match.inpaint(pixels, hidden.astype(np.uint8), patch_size=3))


def inpaint_gmic_matchpatch(pixels: Pixels, hidden: Mask) -> Pixels:
    """Return `pixels`, filled where `hidden` by G'MIC's multiscale patch matching."""
    # G'MIC's axes are (x, y, z, channel).
    arrays = (np.atleast_3d(array).swapaxes(0, 1)[:, :, None] for array in (pixels, hidden * 255))
    images = gmic.ImageList([gmic.Image(np.asfortranarray(array, np.float32)) for array in arrays])
    gmic.run("verbose -1 inpaint_matchpatch[0] [1]", images)
    filled = np.asarray(images[0].as_numpy())[:, :, 0].swapaxes(0, 1)
    return filled.round().clip(0, 255).astype(np.uint8)


def inpaint_shift_map(pixels: Pixels, hidden: Mask) -> Pixels:
    """Return `pixels`, filled where `hidden` by OpenCV's shift-map method in CIELAB."""
    lab, xphoto = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab), vars(cv2)["xphoto"]
    xphoto.inpaint(lab, ~hidden * np.uint8(255), filled := lab.copy(), xphoto.INPAINT_SHIFTMAP)
    return np.where(hidden[..., None], cv2.cvtColor(filled, cv2.COLOR_Lab2RGB), pixels)
