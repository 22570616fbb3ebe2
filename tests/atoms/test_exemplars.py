"""Tests of exemplar selection, and of texture synthesis from exemplars."""

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.atoms import exemplars
from cliste_cli.atoms.completion import Completer
from cliste_cli.atoms.dictionary import AtomDictionary
from cliste_cli.picture import Picture

SCENE = skimage.data.astronaut()[:300, 100:400]
CROP = np.s_[37:237, 18:218]
# Hides a face in the crop, which cannot be inferred from the visible pixels.
HIDDEN = np.pad(np.ones((60, 60), bool), ((70, 70), (80, 60)))


def build_dictionary(pictures, max_pixel_count=10**6):
    """Return a dictionary with only exemplars, from `pictures`, which are named by index."""
    dictionary = AtomDictionary.create_empty(8, 2, 2)
    for index, pixels in enumerate(pictures):
        exemplars.add_exemplars(dictionary, Picture(str(index), pixels), max_pixel_count)
    return dictionary


def compute_fill_mse(dictionary, expected):
    """Return the mean squared error of filling `HIDDEN` in `expected` with `dictionary`."""
    filled = Completer(dictionary).fill(expected * ~HIDDEN[..., None], HIDDEN)
    return np.square(filled - expected.astype(float))[HIDDEN].mean()


@pytest.mark.parametrize("degrees", [0, 2])
def test_exemplar_of_the_same_scene_supplies_the_hidden_content(degrees):
    rotated = cv2.warpAffine(SCENE, cv2.getRotationMatrix2D((150, 150), degrees, 1), (300, 300))
    photo = (rotated[CROP] * 0.9 + 15).astype(np.uint8)
    dictionary = build_dictionary([skimage.data.coffee(), SCENE])
    assert compute_fill_mse(dictionary, photo) < 0.1 * compute_fill_mse(None, photo)


def test_object_in_only_one_exemplar_is_not_copied():
    frames = [SCENE.copy() for _ in range(3)]
    frames[0][115:155, 110:150], frames[1][260:], frames[2][:, 260:] = (0, 255, 0), 0, 0
    assert compute_fill_mse(build_dictionary(frames), SCENE[CROP]) < 5


def test_unrelated_exemplars_do_not_change_the_fill():
    dictionary = build_dictionary([skimage.data.coffee(), skimage.data.chelsea()])
    assert compute_fill_mse(dictionary, SCENE[CROP]) == compute_fill_mse(None, SCENE[CROP])


def test_duplicates_are_skipped_and_the_most_similar_exemplar_is_evicted_first():
    pictures = [SCENE, SCENE, SCENE // 8 * 8, 255 - SCENE]
    unlimited, limited = build_dictionary(pictures), build_dictionary(pictures, 2 * 300**2)
    assert [exemplar.name for exemplar in unlimited.exemplars] == ["0", "2", "3"]
    assert [exemplar.name for exemplar in limited.exemplars] == ["0", "3"]


def test_large_picture_is_split_into_overlapping_exemplars():
    pixels = cv2.resize(SCENE, (3000, 100))
    left, right = build_dictionary([pixels]).exemplars
    assert left.pixels.shape[1] - right.x == exemplars.EXEMPLAR_OVERLAP
    assert np.array_equal(right.pixels, pixels[:, right.x :])
