"""Tests of single-scale dictionaries on the two synthetic face worlds, with ablations."""

import numpy as np
import pytest

from cliste_cli.atoms.completion import Completer
from cliste_cli.atoms.dictionary import NEIGHBOUR_OFFSETS, NEIGHBOUR_PAIRS, AtomDictionary
from cliste_cli.atoms.learning import learn_dictionary
from cliste_cli.atoms.relations import RelationTable
from cliste_cli.synth.worlds import FaceWorld, render_face_glyphs

WORLD_A = FaceWorld(should_smile_if_eyes_match=True)
WORLD_B = FaceWorld(should_smile_if_eyes_match=False)


def generate_scenes(world, count, seed):
    """Return `count` scenes of `world`, drawn from `seed`."""
    rng = np.random.default_rng(seed)
    return [world.generate_scene(rng) for _ in range(count)]


def train_dictionary(world, seed=0):
    """Return a single-scale dictionary learned from 60 scenes of `world`, drawn from `seed`."""
    pictures = (scene.pixels for scene in generate_scenes(world, 60, seed))
    return learn_dictionary(AtomDictionary.create_empty(16, 1, 24), pictures)


def is_mouth_restored(completer, scene):
    """Return whether `completer` restores the hidden mouth of `scene` to within the noise."""
    filled = completer.fill(scene.pixels, scene.mouth_mask)
    return np.abs(filled - scene.pixels.astype(int)).max() <= 5


def compute_accuracy(dictionary, world, context_count=2, scene_count=24, seed=1000):
    """Return the fraction of unseen scenes of `world` whose mouth `dictionary` restores."""
    completer = Completer(dictionary, context_count)
    scenes = generate_scenes(world, scene_count, seed)
    return np.mean([is_mouth_restored(completer, scene) for scene in scenes])


@pytest.fixture(scope="module")
def face_dictionary():
    """A dictionary of `WORLD_A`. Do not modify it."""
    return train_dictionary(WORLD_A)


def test_two_neighbours_predict_the_mouth_and_one_is_at_chance():
    dictionaries = {seed: train_dictionary(WORLD_A, seed) for seed in range(10)}
    pair_accuracy, single_accuracy = (
        np.mean(
            [
                compute_accuracy(dictionary, WORLD_A, context_count, seed=1000 + seed)
                for seed, dictionary in dictionaries.items()
            ]
        )
        for context_count in (2, 1)
    )
    assert pair_accuracy >= 0.99
    assert 0.4 < single_accuracy < 0.6


def test_dictionary_of_the_opposite_world_predicts_the_opposite_mouth():
    dictionary = train_dictionary(WORLD_B)
    assert (compute_accuracy(dictionary, WORLD_B), compute_accuracy(dictionary, WORLD_A)) == (1, 0)


def test_no_mouth_is_restored_without_counts():
    dictionary = train_dictionary(WORLD_A)
    dictionary.counts[:] = 0
    assert compute_accuracy(dictionary, WORLD_A) == 0


def test_no_mouth_is_restored_without_context(face_dictionary):
    assert compute_accuracy(face_dictionary, WORLD_A, context_count=0) == 0


def test_each_glyph_becomes_one_denoised_atom(face_dictionary):
    atoms = face_dictionary.atoms[: face_dictionary.atom_count, None] * 255
    errors = np.abs(atoms - render_face_glyphs()).max((2, 3, 4))
    assert face_dictionary.atom_count == len(render_face_glyphs())
    assert errors.min(0).max() < 1.5


def test_full_dictionary_assigns_new_patches_to_existing_atoms():
    pictures = [scene.pixels for scene in generate_scenes(WORLD_A, 3, 0)]
    dictionary = learn_dictionary(AtomDictionary.create_empty(16, 1, 4), pictures)
    assert (dictionary.atom_count, dictionary.wins.sum()) == (4, 3 * 36)


@pytest.mark.parametrize("pair_index", range(len(NEIGHBOUR_PAIRS)))
def test_rule_is_learned_for_any_neighbour_pair_and_random_glyphs(pair_index):
    rng = np.random.default_rng(pair_index)
    glyphs = rng.integers(256, size=(11, 4, 4, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    eye_offsets = tuple(map(tuple, NEIGHBOUR_OFFSETS[NEIGHBOUR_PAIRS[pair_index]]))
    world = FaceWorld(bool(pair_index % 2), eye_offsets, glyphs)
    assert compute_accuracy(train_dictionary(world, pair_index), world, scene_count=12) == 1


def test_provenance_of_a_mouth_is_the_two_eyes(face_dictionary):
    (scene,) = generate_scenes(WORLD_A, 1, 7)
    (square,) = Completer(face_dictionary).explain(scene.pixels, scene.mouth_mask)
    assert scene.mouth_mask[square.y : square.y + 16, square.x : square.x + 16].all()
    assert square.relation.offsets == [(-1, -1), (1, -1)]
    assert square.relation.confidence == 1


def test_the_four_eye_to_mouth_relations_rank_first(face_dictionary):
    ranked = RelationTable(face_dictionary.counts).iter_ranked()
    assert [next(ranked).offsets for _ in range(4)] == [[(-1, -1), (1, -1)]] * 4


def test_mask_and_picture_size_need_not_align_with_the_grid(face_dictionary):
    completer = Completer(face_dictionary)
    for scene in generate_scenes(WORLD_A, 8, 3):
        hidden = scene.mouth_mask | np.roll(scene.mouth_mask, (-3, 3), (0, 1))
        filled = completer.fill(scene.pixels[:93, :91], hidden[:93, :91])
        assert np.abs(filled - scene.pixels[:93, :91].astype(int)).max() <= 5


def test_pair_relations_lower_the_error_of_a_hidden_half(face_dictionary):
    def compute_mse(context_count):
        completer = Completer(face_dictionary, context_count)
        errors = [
            completer.fill(scene.pixels, scene.lower_half_mask) - scene.pixels.astype(int)
            for scene in generate_scenes(WORLD_A, 30, 5)
        ]
        return np.square(errors).mean()

    assert compute_mse(2) < min(compute_mse(1), compute_mse(0))


def test_hidden_values_do_not_affect_the_fill_or_its_provenance(face_dictionary):
    (scene,), rng = generate_scenes(WORLD_A, 1, 9), np.random.default_rng(0)
    hidden = scene.lower_half_mask | np.roll(scene.mouth_mask, 5, 1)
    randomised = np.where(hidden[..., None], rng.integers(256, size=(96, 96, 3)), scene.pixels)
    pictures, completer = (scene.pixels, randomised.astype(np.uint8)), Completer(face_dictionary)
    assert np.array_equal(*(completer.fill(pixels, hidden) for pixels in pictures))
    first, second = (list(completer.explain(pixels, hidden)) for pixels in pictures)
    assert first == second
