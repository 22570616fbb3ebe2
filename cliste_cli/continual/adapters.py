"""Fitting of each generation's adapters to the frozen codec, after the last training step.

The decoder adapter was trained while the decoder changed, and is now fine-tuned on its final
weights. The cue adapter is created here, and makes the encoder imitate the generation's encoding
codec. It is needed because further training gains by reassigning a few latent channels, so an
improved encoder no longer matches old percepts in those channels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import mse_loss

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.distributed import ProcessGroup
from cliste_cli.codec.network import Codec, LowRankAdapter, pack_cells
from cliste_cli.codec.training import AdamOptimiser, TrainingSchedule
from cliste_cli.continual.generation import CodecGeneration
from cliste_cli.continual.methods import choose_adapter_rank, compute_compatible_loss

MAX_STEP_COUNT = 500  # per adapter
MAX_DECODER_STEP_FRACTION = 1 / 2  # of the run's steps; each costs four times a cue adapter's step
DECODER_LEARNING_RATE = 0.003
CUE_LEARNING_RATE = 0.01
REPLAY_CROP_COUNT = 4  # crops of stored percepts per step
CUE_CROP_COUNT = 2  # per step, each of surrogates and of new pictures, which have more detail


def fit_decoder_adapter(
    codec: Codec, generation: CodecGeneration, run_schedule: TrainingSchedule
) -> None:
    """Fine-tune the decoder adapter that `codec` has for `generation`, if any, in place.

    `run_schedule` is the main run's schedule, which gives the seed and bounds the step count.
    """
    if generation.codec_name in codec.adapters:
        schedule = TrainingSchedule(
            min(MAX_STEP_COUNT, int(MAX_DECODER_STEP_FRACTION * run_schedule.steps)),
            run_schedule.seed,
            rate=DECODER_LEARNING_RATE,
        )
        compute_loss = partial(
            compute_compatible_loss,
            codec,
            generation,
            ProcessGroup(codec.device),
            REPLAY_CROP_COUNT,
        )
        _fit_adapter(codec, codec.adapters[generation.codec_name], compute_loss, schedule)


def fit_cue_adapter(
    codec: Codec,
    generation: CodecGeneration,
    crop_sampler: CropSampler,
    run_schedule: TrainingSchedule,
) -> None:
    """Add a cue adapter for `generation` to `codec` and fit it, unless the encoder is too small.

    `crop_sampler` supplies new pictures. `run_schedule` gives the seed and bounds the step count.
    """
    if rank := choose_adapter_rank(codec, "encoder"):
        torch.manual_seed(run_schedule.seed)
        adapter = LowRankAdapter(codec, rank, "encoder").to(codec.device)
        codec.cue_adapters[generation.codec_name] = adapter
        schedule = TrainingSchedule(
            min(MAX_STEP_COUNT, run_schedule.steps), run_schedule.seed, rate=CUE_LEARNING_RATE
        )
        compute_loss = partial(_compute_cue_loss, codec, generation, crop_sampler)
        _fit_adapter(codec, adapter, compute_loss, schedule)


def _compute_cue_loss(
    codec: Codec, generation: CodecGeneration, crop_sampler: CropSampler, rng: np.random.Generator
) -> Tensor:
    """Return the MSE between the adapted encoder's latents and the encoding codec's."""
    crops = np.concatenate(
        [
            generation.sample_surrogates(CUE_CROP_COUNT, rng),
            crop_sampler.sample_crops(CUE_CROP_COUNT, rng),
        ]
    )
    cells = pack_cells(torch.from_numpy(crops).to(codec.device))
    with torch.no_grad():
        targets = generation.encoding_codec.encode(cells)
    weights = codec.cue_adapters[generation.codec_name](codec)
    return mse_loss(functional_call(codec, weights, cells, {"component": "encoder"}), targets)


def _fit_adapter(
    codec: Codec,
    adapter: torch.nn.Module,
    compute_loss: Callable[[np.random.Generator], Tensor],
    schedule: TrainingSchedule,
) -> None:
    """Freeze `codec`, and minimise `compute_loss` over the parameters of `adapter`."""
    codec.requires_grad_(False)
    optimiser = AdamOptimiser(adapter.requires_grad_())
    rng = np.random.default_rng(schedule.seed)
    for step_index in range(schedule.steps):
        compute_loss(rng).backward()
        optimiser.step(schedule.compute_learning_rate(step_index))
