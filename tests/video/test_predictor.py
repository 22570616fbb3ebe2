"""The predictor with both models, and the regression, mixing and network that they use."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest
import skimage.data

from cliste_cli.errors import InputError
from cliste_cli.metrics import compute_mse
from cliste_cli.synth.room import Room
from cliste_cli.video.blocks import accumulate_blocks, compute_block_indices, extract_blocks
from cliste_cli.video.controls import Controls
from cliste_cli.video.mixing import accumulate_mixture
from cliste_cli.video.network import run_forecaster
from cliste_cli.video.planes import to_pixels
from cliste_cli.video.predictor import Predictor
from cliste_cli.video.regression import OnlineRidgeRegression, draw_importance_sample

both_models = pytest.mark.parametrize("model", ["linear", "motion"])


@cache
def render_room(scene, frame_count, **options):
    return [*map(Room(scene, frame_count, **options).render_frame, range(frame_count))]


@cache
def render_pan(photograph_name, frame_count=16, speed=3):
    """Return 80×64 crops of a photograph, moving right by `speed` pixels per frame."""
    picture = getattr(skimage.data, photograph_name)()[::2, ::2]
    return [
        picture[30:94, 20 + speed * index : 100 + speed * index].copy()
        for index in range(frame_count)
    ]


def predict_clip(clip, model, **controls):
    return [*map(Predictor(Controls(model, **controls)).step, clip)]


def train_predictor(clip, model, **controls):
    predictor = Predictor(Controls(model, **controls))
    for frame in clip:
        predictor.step(frame)
    return predictor


def compute_total_skill(steps):
    return 1 - sum(step.model_error for step in steps) / sum(step.copy_error for step in steps)


def measure_skill(clip, model, first_index, **controls):
    """Return the skill of `model` on the frames of `clip` from `first_index` on."""
    return compute_total_skill(predict_clip(clip, model, **controls)[first_index:])


@both_models
@pytest.mark.parametrize("controls", [{}, {"horizon": 3, "phase": True}, {"gate_learning": True}])
@pytest.mark.parametrize("change", ["cut", "repeat", "patch"])
def test_predictions_do_not_depend_on_later_frames(model, controls, change):
    clip, split = render_room("pan", 9, size=32), 5
    changed_frames = {
        "cut": [255 - frame for frame in clip[split:]],
        "repeat": [clip[split - 1]] * 4,
        "patch": [cv2.circle(frame.copy(), (9, 9), 4, (0, 0, 0), -1) for frame in clip[split:]],
    }[change]
    steps = predict_clip(clip, model, **controls)
    changed_steps = predict_clip(clip[:split] + changed_frames, model, **controls)
    is_equal = [
        np.array_equal(step.prediction, changed_step.prediction)
        for step, changed_step in zip(steps, changed_steps, strict=True)
    ]
    assert all(is_equal[: split + 1])
    assert not is_equal[-1]


def test_online_regression_matches_exponentially_weighted_ridge_solution():
    rng, regression = np.random.default_rng(0), OnlineRidgeRegression(3, 0.1, 0)
    batches = [(rng.normal(size=(3, 50)), rng.normal(size=50)) for _ in range(4)]
    for features, targets in batches:
        regression.update(features, targets, np.full(50, 1 / 50), 0.25)
    scale = np.repeat(np.sqrt(0.25 * 0.75 ** np.arange(4)[::-1] / 50), 50)
    features, targets = (np.hstack(arrays) * scale for arrays in zip(*batches, strict=True))
    system = np.vstack([features.T, 0.1**0.5 * np.eye(3)]), np.append(targets, [0] * 3)
    assert regression.weights == pytest.approx(np.linalg.lstsq(*system)[0], abs=1e-6)


def test_importance_sample_is_concentrated_but_unbiased():
    importance = np.zeros((100, 100), np.float32)
    importance[:10] = 1
    sample = draw_importance_sample(importance, 3000, 0)
    assert (sample.rows < 10).mean() > 0.85
    assert sample.weights @ sample.rows == pytest.approx(49.5, rel=0.02)


def test_forecaster_gives_same_outputs_for_concurrent_calls_of_different_sizes():
    rng = np.random.default_rng(0)
    inputs = [
        rng.standard_normal((64, *shape), "f") for shape in [(16, 16), (37, 50), (48, 17)] * 4
    ]
    expected_outputs = [run_forecaster(features).copy() for features in inputs]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(run_forecaster, inputs))
    for features, output, expected in zip(inputs, outputs, expected_outputs, strict=True):
        assert output.shape == (35, *features.shape[1:])
        assert np.array_equal(output, expected)


def test_linear_model_reproduces_published_figures():
    clip, clean_frame = render_room("still", 220), Room(noise=0).render_frame(0)
    steps = predict_clip(clip, "linear")[100:]
    assert 0.47 < compute_total_skill(steps) < 0.51
    input_error = sum(compute_mse(clean_frame, frame) for frame in clip[100:])
    belief_error = sum(compute_mse(clean_frame, step.belief) for step in steps)
    assert input_error > 7.5 * belief_error
    assert measure_skill(render_room("moving", 120, noise=0), "linear", 60) > 0.91


def test_linear_weights_reflect_direction_of_pan():
    weights = train_predictor(render_pan("astronaut", 40, 1), "linear").get_weight_table()
    assert weights["present +0 +1"]["always"] > weights["present +0 -1"]["always"] + 0.3


def test_phase_terms_improve_linear_model_in_fast_motion():
    clip = render_room("pan", 40, noise=0, speed=4)
    assert measure_skill(clip, "linear", 20, phase=True) > measure_skill(clip, "linear", 20) + 0.03


def test_motion_model_without_learning_beats_linear_model_in_fast_motion():
    clip = render_room("pan", 30, noise=0, speed=4)
    frozen_skill = measure_skill(clip, "motion", 10, freeze=True)
    assert frozen_skill > max(0.85, measure_skill(clip, "linear", 10) + 0.2)


def test_motion_model_learns_flicker_online():
    """The brightness alternates at every frame, which the network's training data never does."""
    frames = render_room("still", 30)
    clip = [frame // 2 + 20 * np.uint8(index % 2) for index, frame in enumerate(frames)]
    assert measure_skill(clip, "motion", 20) > measure_skill(clip, "motion", 20, freeze=True) + 0.2


def test_noise_that_starts_after_clean_frames_is_removed():
    clean_frame = Room(noise=0).render_frame(0)
    clip = [*render_room("moving", 3, noise=0), *render_room("still", 12)]
    belief = predict_clip(clip, "motion")[-1].belief
    assert compute_mse(belief, clean_frame) < 0.3 * compute_mse(clip[-1], clean_frame)


def test_state_of_earlier_model_version_restores_scene_but_not_weights():
    clip = render_pan("astronaut")
    state, predictor = train_predictor(clip[:8], "motion").export_state(), Predictor(Controls())
    del state["trends"], state["errors"], state["noise"]
    predictor.restore_state(state)
    assert not predictor.learner.weights.any()
    assert predictor.step(clip[8]).skill > 0.8


def test_mixture_upsamples_weight_maps_bilinearly():
    rng = np.random.default_rng(0)
    base, picture, weights = (rng.random(shape, "f") for shape in [(9, 7, 3), (9, 7, 3), (4, 3)])
    expected = base + cv2.resize(weights, (7, 9))[..., None] * (picture - base)
    mixture = accumulate_mixture(base.copy(), base, [picture], [weights])
    assert mixture == pytest.approx(expected, abs=1e-5)


def test_accumulating_extracted_blocks_reconstructs_picture():
    picture = np.random.default_rng(0).random((13, 21, 3), "f")
    blocks = extract_blocks(picture, compute_block_indices(13, 5), compute_block_indices(21, 2))
    total = np.zeros_like(picture)
    accumulate_blocks(total, blocks, -5, -2, 0.5)
    assert total == pytest.approx(picture / 2, abs=1e-6)


def test_frame_without_three_channels_is_rejected():
    with pytest.raises(InputError, match=r"shape \(height, width, 3\), got \(8, 8, 1\)"):
        Predictor(Controls()).step(np.zeros((8, 8, 1), np.uint8))


def test_frame_larger_than_flow_grid_is_predicted_accurately():
    picture = skimage.data.astronaut()
    clip = [picture[index : index + 301, 5 * index : 5 * index + 403].copy() for index in range(6)]
    assert measure_skill(clip, "motion", 4) > 0.9


@pytest.mark.parametrize("sigma", [0.015, 0.06])
def test_motion_model_estimates_and_removes_noise_during_pan(sigma):
    clean_clip, rng = render_pan("chelsea"), np.random.default_rng(0)
    clip = [to_pixels(frame / 255 + rng.normal(0, sigma, frame.shape)) for frame in clean_clip]
    step = predict_clip(clip, "motion")[-1]
    assert step.noise_floor == pytest.approx(sigma, rel=0.2)
    assert compute_mse(step.belief, clean_clip[-1]) < 0.4 * compute_mse(clip[-1], clean_clip[-1])


def test_letterbox_does_not_lower_noise_estimate():
    clip = [np.pad(frame, ((24, 24), (0, 0), (0, 0))) for frame in render_room("still", 8)]
    assert predict_clip(clip, "motion")[-1].noise_floor == pytest.approx(0.03, rel=0.25)


def test_noise_free_video_is_not_altered():
    clip = render_pan("astronaut")
    beliefs = [step.belief for step in predict_clip(clip, "motion")]
    assert max(map(compute_mse, clip[1:], beliefs[1:], strict=True)) < 10**-4.5


@both_models
def test_belief_equals_frame_without_precision(model):
    clip = render_room("still", 8)
    assert np.array_equal(predict_clip(clip, model, precision=False)[-1].belief, clip[-1])
    assert predict_clip(clip, model)[-1].gain < 0.7


@both_models
def test_new_object_enters_belief_immediately_and_attracts_gaze(model):
    clip, clean_room = render_room("object", 30), Room("object", 30, noise=0)
    steps, region = predict_clip(clip, model), np.s_[34:46, 34:46]
    before, after = (clean_room.render_frame(index)[region].astype(float) for index in (14, 15))
    assert abs(steps[15].belief[region] - after).mean() < 0.08 * abs(after - before).mean()
    assert steps[20].gaze == pytest.approx((40, 40), abs=5)
    assert steps[15].surprise(4)[region].mean() > 200 > 20 > steps[14].surprise(4).mean()
    assert predict_clip(clip, model, attention="centre")[20].gaze == (32, 32)


@pytest.mark.parametrize("is_gated", [False, True])
def test_gated_learning_fits_motion_near_gaze(is_gated):
    """The centre moves right, and the larger surrounding area moves left."""
    pan = render_pan("astronaut", 30, 1)
    clip = [frame.copy() for frame in pan]
    for frame, reversed_frame in zip(clip, pan[::-1], strict=True):
        frame[12:52, 20:60] = reversed_frame[12:52, 20:60]
    predictor = train_predictor(clip, "linear", attention="centre", gate_learning=is_gated)
    weights = predictor.get_weight_table()
    assert (weights["present +0 -1"]["always"] > weights["present +0 +1"]["always"]) == is_gated


@both_models
@pytest.mark.parametrize("controls", [{"dream": 1}, {"dream": 0.3}, {"freeze": True}])
def test_dream_and_freeze_keep_weights_and_do_not_drift_in_brightness(model, controls):
    clip = render_room("pan", 40, size=32)
    trained, restored = train_predictor(clip[:15], model), Predictor(Controls(model, **controls))
    restored.restore_state(trained.export_state())
    *_, last_step = map(restored.step, [frame // 2 for frame in clip[15:]])
    initial_weights = Predictor(Controls(model)).get_weight_table()
    assert restored.get_weight_table() == trained.get_weight_table() != initial_weights
    expected = clip[14] if controls == {"dream": 1} else clip[-1] // 2
    assert last_step.belief.mean() == pytest.approx(expected.mean(), rel=0.03)


def test_copy_error_uses_frame_one_horizon_earlier():
    clip = render_pan("astronaut")
    step = predict_clip(clip, "motion", horizon=4)[-1]
    assert step.copy_error == compute_mse(clip[-5], clip[-1])
    assert step.skill > 0.7


def test_memory_sets_update_rate_of_background():
    dark, light = (np.full((8, 8, 3), level, np.uint8) for level in (100, 140))
    predictor = train_predictor([dark, light], "linear", memory=0.25, precision=False)
    assert (predictor.background == 110).all()


def test_higher_plasticity_adapts_faster_to_reversed_motion():
    pan = render_pan("astronaut", 30, 1)
    clip = pan + pan[-2:-10:-1]
    slow_error, fast_error = (
        predict_clip(clip, "linear", plasticity=rate)[-1].model_error for rate in (0.02, 0.5)
    )
    assert fast_error < slow_error / 5


@both_models
def test_cut_is_flagged_and_does_not_degrade_later_predictions(model):
    second_scene = render_pan("chelsea", 10, 1)
    steps = predict_clip(render_pan("astronaut", 12, 1) + second_scene, model)
    separate_steps = predict_clip(second_scene, model)
    assert [index for index, step in enumerate(steps) if step.cut] == [12]
    assert np.array_equal(steps[12].belief, separate_steps[0].belief)
    assert compute_total_skill(steps[14:]) > compute_total_skill(separate_steps[2:]) - 0.02


@both_models
def test_duplicates_are_flagged_and_do_not_affect_predictions(model):
    clip = render_pan("astronaut")[:8]
    clip_with_duplicates = [*clip[:3], clip[2], *clip[3:], clip[-1]]
    steps = predict_clip(clip_with_duplicates, model)
    assert [index for index, step in enumerate(steps) if step.duplicate] == [3, 9]
    assert np.array_equal(steps[8].prediction, predict_clip(clip, model)[7].prediction)
    unskipped_steps = predict_clip(clip_with_duplicates, model, skip_duplicates=False)
    assert not any(step.duplicate for step in unskipped_steps)


@both_models
def test_repeated_frame_with_compression_noise_is_a_duplicate(model):
    clip = render_pan("astronaut")[:5]
    recompressed = clip[-1].copy()
    recompressed[::3, ::3] ^= 1
    assert predict_clip([*clip, recompressed], model)[-1].duplicate


@both_models
@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (45, 7)])
def test_tiny_blank_and_noise_frames_give_finite_results(model, shape):
    rng = np.random.default_rng(0)
    clip = [*np.zeros((2, *shape, 3), np.uint8), *rng.integers(256, size=(3, *shape, 3), dtype="B")]
    controls = replace(Controls(model), phase=True, gate_learning=True, skip_duplicates=False)
    predictor = Predictor(controls)
    for frame in clip:
        step = predictor.step(frame)
        assert step.belief.shape == step.prediction.shape == frame.shape
    assert np.isfinite([step.model_error, step.gain, *predictor.learner.weights]).all()
