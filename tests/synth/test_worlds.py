"""Tests of the synthetic face distributions."""

from collections import Counter

import numpy as np
import pytest

from cliste_cli.synth.worlds import (
    FIRST_EYE_GLYPH,
    FIRST_MOUTH_GLYPH,
    FaceWorld,
    render_face_glyphs,
)


@pytest.mark.parametrize("should_smile_if_eyes_match", [True, False])
def test_mouth_follows_xor_rule_among_eight_distractors_and_noise(should_smile_if_eyes_match):
    rng, face_counts = np.random.default_rng(0), Counter()
    for _ in range(40):
        scene = FaceWorld(should_smile_if_eyes_match).generate_scene(rng)
        patches = scene.pixels.reshape(6, 16, 6, 16, 3).swapaxes(1, 2).astype(int)
        errors = np.abs(patches[:, :, None] - render_face_glyphs()).max((3, 4, 5))
        glyphs, (row, column) = errors.argmin(-1), np.argwhere(scene.mouth_mask)[0] // 16
        assert (errors.min(-1) == 2).all()
        assert np.count_nonzero(glyphs) == 3 + 8
        eyes = glyphs[row - 1, [column - 1, column + 1]] - FIRST_EYE_GLYPH
        face_counts[(*eyes, glyphs[row, column] - FIRST_MOUTH_GLYPH)] += 1
    assert set(face_counts) == {
        (left, right, int((left == right) != should_smile_if_eyes_match))
        for left in (0, 1)
        for right in (0, 1)
    }
