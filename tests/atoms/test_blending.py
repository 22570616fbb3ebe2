"""Tests of blending an aligned source into a hole."""

import numpy as np
import skimage.data

from cliste_cli.atoms.blending import blend_source_into_hole


def test_source_is_matched_to_the_lighting_and_fills_only_what_it_covers():
    source = skimage.data.chelsea()[:200, :260]
    lighting_ramp = np.linspace(0, 24, 260)[:, None]
    expected = (source * [0.7, 0.8, 0.9] + lighting_ramp).round().astype(np.uint8)
    hidden, source_mask = np.zeros((200, 260), bool), np.ones((200, 260), bool)
    hidden[70:130, 90:150] = hidden[:20, 240:] = True
    source_mask[:, 230:] = False
    masked = expected * ~hidden[..., None]
    blended = blend_source_into_hole(masked, hidden, source, source_mask)
    covered_mask = hidden & source_mask
    assert np.abs(blended - expected.astype(int))[covered_mask].mean() < 1.5
    assert np.array_equal(blended[~covered_mask], masked[~covered_mask])
