"""The training objectives of `continue`. For one seed, all of them train on the same new crops.

ordinary     log MSE(D(E(x)), x)
replay       … + weight × drift(D)
compatible   … + weight × ramp × (drift(A) + REHEARSAL_WEIGHT × rehearsal(A))

drift(D)      = MSE(D(z), D₀(z)) / baseline_mse
rehearsal(D)  = MSE(D(E₀(r)), t × r + (1 − t) × D₀(E₀(r))) / surrogate_mse
t             = SURROGATE_TARGET_WEIGHT × downscaled_fraction

E and D are the encoder and decoder in training, and x is a new crop. z is a crop of one
generation's stored latents, E₀ and D₀ are that generation's codec, and A is D with its adapter for
that generation. r is a surrogate for the generation's originals, from which A learns to decode
better than D₀; that gain offsets the remaining drift. Latents from E and E₀ pass through simulated
storage. weight is `MethodConfig.weight`, and ramp rises to `RAMP_END` over the run. baseline_mse,
surrogate_mse and downscaled_fraction are properties of `CodecGeneration`.
"""

from bisect import bisect_right
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import mse_loss

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.distributed import ProcessGroup
from cliste_cli.codec.network import Codec, CodecComponent, LowRankAdapter, pack_cells
from cliste_cli.codec.training import CodecTrainer, ReconstructionObjective, TrainingSchedule
from cliste_cli.continual.generation import CodecGeneration
from cliste_cli.continual.measurement import CodecLineage

# The ramp rises geometrically. A high early weight would stop the encoder reassigning channels.
RAMP_START = 3e-4
RAMP_END = 3.0
RAMP_STEPS_PER_GENERATION = 600  # the ramp's minimum length; a shorter run starts above RAMP_START
REHEARSAL_WEIGHT = 6.0
MIN_SURROGATE_COUNT = 16  # per step; with fewer, gradient noise cancels the gain
SURROGATE_TARGET_WEIGHT = 2 / 3  # of a downscaled surrogate; its old readback has the remainder
MAX_ADAPTER_FRACTION = 1 / 5  # an adapter's parameter count, relative to its encoder or decoder
DEFAULT_STEP_COUNT = 3000
DEFAULT_LEARNING_RATE = 1e-3
FULL_RUN_PICTURE_COUNT = 100  # with fewer new pictures, both defaults are scaled down


class ContinualMethod(StrEnum):
    """The values of `--method`."""

    ordinary = "ordinary"
    replay = "replay"
    compatible = "compatible"


@dataclass(frozen=True)
class MethodConfig:
    """A method and its settings. The field names are hashed into a job's identity."""

    method: ContinualMethod
    weight: float  # of the replay term
    freeze_encoder: bool = False

    def count_replay_crops(self, batch_size: int) -> int:
        """Return the number of stored crops to replay in a step of `batch_size` new crops."""
        return 0 if self.method is ContinualMethod.ordinary else -(-batch_size // 2)


class ReplayObjective(ReconstructionObjective):
    """The reconstruction loss, plus the decoder's drift on one random generation per step."""

    def __init__(
        self,
        codec: Codec,
        crop_sampler: CropSampler,
        schedule: TrainingSchedule,
        process_group: ProcessGroup,
        method_config: MethodConfig,
        generations: Sequence[CodecGeneration],
    ) -> None:
        super().__init__(
            codec,
            crop_sampler,
            schedule,
            process_group,
            generations[0].lineage.percept_format.distort,
        )
        self.replay_crop_count = method_config.count_replay_crops(schedule.batch)
        self.generations = generations
        # Scaled so that each generation's expected weight is independent of their number.
        self.replay_weight = method_config.weight * len(generations)
        process_group.check_batch_size(schedule.batch, self.replay_crop_count)

    def compute_penalty(self, step_index: int, rng: np.random.Generator) -> Tensor:
        """Return the weighted drift on a generation that is drawn from `rng`."""
        generation = self._sample_generation(rng)
        return self.replay_weight * compute_replay_loss(
            self.codec, generation, self.process_group, self.replay_crop_count, rng
        )

    def _sample_generation(self, rng: np.random.Generator) -> CodecGeneration:
        return self.generations[int(rng.integers(len(self.generations)))]


class CompatibleObjective(ReplayObjective):
    """Replay through per-generation adapters, with rehearsal on surrogates and a rising weight."""

    def compute_penalty(self, step_index: int, rng: np.random.Generator) -> Tensor:
        """Return the drift and rehearsal loss, weighted by the ramp's value at `step_index`."""
        ramp_steps = max(self.schedule.steps, RAMP_STEPS_PER_GENERATION * len(self.generations))
        remaining_fraction = (self.schedule.steps - step_index) / ramp_steps
        ramp: float = RAMP_END * (RAMP_START / RAMP_END) ** remaining_fraction
        generation = self._sample_generation(rng)
        loss = compute_compatible_loss(
            self.codec, generation, self.process_group, self.replay_crop_count, rng
        )
        return self.replay_weight * ramp * loss


def compute_replay_loss(
    codec: Codec,
    generation: CodecGeneration,
    process_group: ProcessGroup,
    crop_count: int,
    rng: np.random.Generator,
) -> Tensor:
    """Return the normalised drift of `codec` on `crop_count` stored crops of `generation`.

    The crops are divided among the processes of `process_group`.
    """
    latents = process_group.select_local_rows(generation.sample_latent_crops(crop_count, rng))
    with torch.no_grad():
        targets = generation.encoding_codec.decode(latents)
    decoded = functional_call(codec, codec.compute_adapted_weights(generation.codec_name), latents)
    return (
        process_group.compute_local_weight(crop_count)
        * mse_loss(decoded, targets)
        / generation.baseline_mse
    )


def compute_compatible_loss(
    codec: Codec,
    generation: CodecGeneration,
    process_group: ProcessGroup,
    crop_count: int,
    rng: np.random.Generator,
) -> Tensor:
    """Return the drift of `codec` on `crop_count` stored crops, plus the weighted rehearsal loss.

    The crops and surrogates come from `generation`, are divided among the processes of
    `process_group`, and pass through the decoder in one batch.
    """
    encoding_codec = generation.encoding_codec
    stored_latents = process_group.select_local_rows(
        generation.sample_latent_crops(crop_count, rng)
    )
    surrogate_count = max(MIN_SURROGATE_COUNT, 2 * crop_count)
    surrogates = pack_cells(
        process_group.select_local_rows(generation.sample_surrogates(surrogate_count, rng))
    )
    noise = process_group.select_local_rows(
        rng.standard_normal((surrogate_count, *stored_latents.shape[1:]), np.float32)
    )
    row_counts = [len(stored_latents), len(surrogates)]
    with torch.no_grad():
        surrogate_latents = generation.percept_format.distort(
            encoding_codec, encoding_codec.encode(surrogates), noise
        )
        latents = torch.cat([stored_latents, surrogate_latents])
        stored_targets, surrogate_readbacks = encoding_codec.decode(latents).split(row_counts)
        surrogate_targets = surrogate_readbacks.lerp(
            surrogates, SURROGATE_TARGET_WEIGHT * generation.downscaled_fraction
        )
    weights = codec.compute_adapted_weights(generation.codec_name)
    stored_outputs, surrogate_outputs = functional_call(codec, weights, latents).split(row_counts)
    drift = (
        process_group.compute_local_weight(crop_count)
        * mse_loss(stored_outputs, stored_targets)
        / generation.baseline_mse
    )
    rehearsal = (
        process_group.compute_local_weight(surrogate_count)
        * mse_loss(surrogate_outputs, surrogate_targets)
        / generation.surrogate_mse
    )
    return drift + REHEARSAL_WEIGHT * rehearsal


def choose_steps_and_rate(picture_count: int) -> tuple[int, float]:
    """Return the default step count and peak learning rate for `picture_count` new pictures.

    Both are reduced for a small dataset, to avoid overfitting.
    """
    fraction = min(1, picture_count / FULL_RUN_PICTURE_COUNT)
    return max(1, round(DEFAULT_STEP_COUNT * fraction)), DEFAULT_LEARNING_RATE * fraction**0.5


def count_parameters(module: nn.Module) -> int:
    """Return the number of scalar parameters in `module`."""
    return sum(parameter.numel() for parameter in module.parameters())


def choose_adapter_rank(codec: Codec, component: CodecComponent = "decoder") -> int:
    """Return the highest adapter rank within `MAX_ADAPTER_FRACTION` of `component` of `codec`.

    Returns 0 if even rank 1 has too many parameters.
    """
    max_parameter_count = MAX_ADAPTER_FRACTION * count_parameters(codec.get_submodule(component))
    ranks = range(1, codec.architecture.decoder_width + 1)
    return bisect_right(
        ranks,
        max_parameter_count,
        key=lambda rank: count_parameters(LowRankAdapter(codec, rank, component)),
    )


def create_trainer(
    method_config: MethodConfig,
    lineage: CodecLineage,
    generations: Sequence[CodecGeneration],
    crop_sampler: CropSampler,
    schedule: TrainingSchedule,
    process_group: ProcessGroup,
) -> CodecTrainer:
    """Return a trainer for a copy of the base codec of `lineage`, by `method_config`.

    It learns from `crop_sampler` and replays `generations`. The compatible method adds an adapter
    for each generation that lacks one, unless the decoder is too small. Both methods that replay
    train the existing adapters of `generations` further.
    """
    codec = deepcopy(lineage.base_codec)
    if method_config.method is ContinualMethod.compatible and (rank := choose_adapter_rank(codec)):
        torch.manual_seed(schedule.seed)
        for generation in generations:
            if generation.codec_name not in codec.adapters:
                adapter = LowRankAdapter(codec, rank).to(process_group.device)
                codec.adapters[generation.codec_name] = adapter
    for parameter in (*codec.encoder.parameters(), codec.log_gain, codec.log_sensitivity):
        parameter.requires_grad_(not method_config.freeze_encoder)
    if method_config.method is ContinualMethod.ordinary:
        return CodecTrainer(
            ReconstructionObjective(
                codec, crop_sampler, schedule, process_group, lineage.percept_format.distort
            )
        )
    objective_class = (
        CompatibleObjective
        if method_config.method is ContinualMethod.compatible
        else ReplayObjective
    )
    return CodecTrainer(
        objective_class(codec, crop_sampler, schedule, process_group, method_config, generations)
    )
