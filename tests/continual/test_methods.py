"""The objectives and adapters of the continual training methods."""

import numpy as np
import pytest
import skimage.data
import torch
from torch.func import functional_call

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.device import has_bfloat16
from cliste_cli.codec.distributed import ProcessGroup
from cliste_cli.codec.network import Codec, CodecArchitecture, LowRankAdapter
from cliste_cli.codec.training import CROP_SIZE, TrainingSchedule, initialise_codec
from cliste_cli.continual import methods
from cliste_cli.continual.adapters import fit_decoder_adapter
from cliste_cli.continual.generation import CodecGeneration
from cliste_cli.continual.measurement import CodecLineage, encode_to_grids
from cliste_cli.continual.methods import (
    ContinualMethod,
    MethodConfig,
    choose_adapter_rank,
    count_parameters,
    create_trainer,
)
from cliste_cli.continual.percept_formats import FixedPerceptFormat
from cliste_cli.continual.windows import MemoryWindow
from cliste_cli.vsa.binding import Binding
from cliste_cli.vsa.codes import PerceptDtype

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def build_trainer():
    """Return a factory of trainers for a small codec, whose memory holds one picture."""
    stored_picture = skimage.data.chelsea()[:128, :192]
    crop_sampler = CropSampler([skimage.data.coffee()], 1, CROP_SIZE, 0)
    base_codec = initialise_codec(CodecArchitecture(24, 1, 32, 1), crop_sampler, 0)
    percept_format = FixedPerceptFormat(Binding.from_seed(), PerceptDtype.int4)
    lineage = CodecLineage(base_codec, {"old": base_codec}, percept_format)
    (latents,) = encode_to_grids(base_codec, [stored_picture])
    window = MemoryWindow("cat", 128, 192, latents, "old", percept_format)
    generation = CodecGeneration(lineage, [window])

    def build_trainer(method, rank=0, process_count=1, freeze_encoder=False, steps=10):
        config = MethodConfig(ContinualMethod(method), 1.0, freeze_encoder)
        schedule = TrainingSchedule(steps, batch=5)
        trainer = create_trainer(
            config, lineage, [generation], crop_sampler, schedule, ProcessGroup(CPU)
        )
        # The objective computes the rows of `rank`, without starting the other processes.
        trainer.objective.process_group = ProcessGroup(CPU, rank, process_count)
        return trainer

    return build_trainer


def test_all_methods_train_on_the_same_crops_and_noise(build_trainer):
    ordinary_errors, *other_errors = (
        build_trainer(method).objective(3)[1] for method in ContinualMethod
    )
    assert all(torch.equal(errors, ordinary_errors) for errors in other_errors)


@pytest.mark.parametrize("method", ContinualMethod)
def test_per_process_gradients_average_to_the_full_batch_gradient(build_trainer, method):
    def compute_gradient(rank, process_count):
        trainer = build_trainer(method, rank, process_count)
        trainer.codec.log_gain.data += 0.1  # so that there is drift to penalise
        trainer.objective(7)[0].backward()
        return torch.cat([parameter.grad.flatten() for parameter in trainer.codec.parameters()])

    expected = compute_gradient(0, 1)
    first, second = compute_gradient(0, 2), compute_gradient(1, 2)
    tolerance = (1e-2 if has_bfloat16(CPU) else 1e-5) * expected.norm()
    assert (first - second).norm() > tolerance
    assert ((first + second) / 2 - expected).norm() < tolerance


def test_step_with_frozen_encoder_changes_the_decoder_but_not_the_latents(build_trainer):
    trainer = build_trainer("ordinary", freeze_encoder=True)
    picture = skimage.data.chelsea()[:64, :64]
    latents_before = encode_to_grids(trainer.codec, [picture])
    head_weight_before = trainer.codec.decoder.head.weight.clone()
    trainer.step(0)
    assert np.array_equal(encode_to_grids(trainer.codec, [picture]), latents_before)
    assert not torch.equal(trainer.codec.decoder.head.weight, head_weight_before)


@pytest.mark.parametrize("architecture", [CodecArchitecture(), CodecArchitecture(36, 1, 48, 2)])
@pytest.mark.parametrize("component", ["encoder", "decoder"])
def test_adapter_has_at_most_a_fifth_of_its_components_parameters(architecture, component):
    codec = Codec(architecture)
    adapter = LowRankAdapter(codec, choose_adapter_rank(codec, component), component)
    assert 0.15 < count_parameters(adapter) / count_parameters(getattr(codec, component)) <= 0.2


@torch.no_grad()
def test_old_latents_are_decoded_by_the_adapter_and_the_current_decoder(build_trainer):
    codec = build_trainer("compatible").codec
    latents = torch.randn(1, 8, 8, 64)
    for parameter in codec.adapters.parameters():
        parameter += 0.1
    cells = codec.build_decoding_codec("old").decode(latents)
    assert torch.equal(cells, functional_call(codec, codec.compute_adapted_weights("old"), latents))
    assert not torch.equal(cells, codec.build_decoding_codec("new").decode(latents))
    codec.decoder.blocks[0].expand.weight *= 2
    assert not torch.equal(cells, codec.build_decoding_codec("old").decode(latents))


@pytest.mark.parametrize(("steps", "initial_weight"), [(3000, 3e-4), (600, 3e-4), (150, 0.3)])
def test_short_run_starts_the_ramp_at_a_higher_weight(
    build_trainer, monkeypatch, steps, initial_weight
):
    monkeypatch.setattr(methods, "compute_compatible_loss", lambda *_: 1.0)
    objective = build_trainer("compatible", steps=steps).objective
    rng = np.random.default_rng(0)
    weights = [objective.compute_penalty(step_index, rng) for step_index in (0, steps)]
    assert weights == pytest.approx([initial_weight, 3])


@pytest.mark.parametrize(
    ("sizes", "expected"), [([(96, 96)], 0), ([(200, 200)], 1), ([(200, 200), (100, 400)], 0.5)]
)
def test_downscaled_fraction_excludes_small_windows(sizes, expected):
    windows = [MemoryWindow("", *size, None, "old", None) for size in sizes]
    assert CodecGeneration(None, windows).downscaled_fraction == expected


def test_fitting_a_decoder_adapter_reduces_drift_without_changing_the_decoder(build_trainer):
    trainer = build_trainer("compatible")
    codec = trainer.codec
    (generation,) = trainer.objective.generations
    codec.decoder.head.bias.data += 0.1
    bias_before = codec.decoder.head.bias.clone()
    measure_drift = generation.lineage.measure_decoder_drift
    drift_before = measure_drift(generation.memory_windows, codec)
    fit_decoder_adapter(codec, generation, TrainingSchedule(200))
    assert measure_drift(generation.memory_windows, codec) < drift_before / 10
    assert torch.equal(codec.decoder.head.bias, bias_before)
