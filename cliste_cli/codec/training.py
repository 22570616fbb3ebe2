"""Joint training of encoder and decoder through simulated percept quantisation noise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.distributed import ProcessGroup
from cliste_cli.codec.network import LATENT_CHANNEL_COUNT, Codec, CodecArchitecture, pack_cells
from cliste_cli.picture import CELL_SIZE

CROP_SIZE = 80  # pixels along the side of a training crop
QUANTISER_NOISE = 10**-1.9  # the 4-bit quantiser's noise power, as a fraction of its input's
ERROR_FLOOR = 5e-5  # 43 dB; keeps flat crops from dominating the logarithmic loss
# This fraction of crops keeps only its first 16, 32 or 48 channels, as at --dim 512, 1024 or 1536.
TRUNCATED_FRACTION = 0.02
PCA_CROP_COUNT = 1024  # crops from which a new codec's basis is estimated
ADAM_OPTIONS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.99,
    "eps": 1e-8,
    "weight_decay": 0,
    "fused": True,
    "amsgrad": False,
    "maximize": False,
}
# Values saved for the backward pass, per cell: in each channel of a block, and outside the blocks.
ACTIVATIONS_PER_BLOCK_CHANNEL = 6
ACTIVATIONS_PER_CELL = 2000

# Simulates storage: (codec, latents, standard Gaussian noise) → the latents as they are read back.
type Distortion = Callable[[Codec, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class TrainingSchedule:
    """The settings of a training run. The field names are hashed into a job's identity."""

    steps: int  # optimiser steps
    seed: int = 0
    batch: int = 24  # crops per step
    rate: float = 3e-3  # peak learning rate

    def compute_learning_rate(self, step: int) -> float:
        """Return the learning rate at `step`: a 50-step linear warm-up, then linear decay to 0."""
        return self.rate * min((step + 1) / 50, 1 - step / self.steps)


def initialise_codec(
    architecture: CodecArchitecture, crop_sampler: CropSampler, seed: int
) -> Codec:
    """Return an untrained codec whose basis is the PCA of cells from `crop_sampler`."""
    torch.manual_seed(seed)
    codec = Codec(architecture)
    crops = crop_sampler.sample_crops(PCA_CROP_COUNT, np.random.default_rng(seed))
    cells = pack_cells(torch.from_numpy(crops)).flatten(0, 2)
    variances, eigenvectors = torch.linalg.eigh(cells.double().T @ cells.double() / len(cells))
    codec.basis.copy_(eigenvectors.T.flip(0))
    codec.spread.copy_(variances.flip(0).clamp(min=1e-5).sqrt())
    codec.log_sensitivity.data = (
        codec.spread[:LATENT_CHANNEL_COUNT].square().view(-1, 2).mean(1).log()
    )
    return codec


def add_quantisation_noise(latents: Tensor, sensitivity: Tensor, noise: Tensor) -> Tensor:
    """Return `latents` (n, h, w, 64) plus the noise of binding, quantising and unbinding.

    Unbinding sums 2,048 rounding errors into every latent, so `noise` is standard Gaussian, with
    the shape of `latents`. Each crop counts as one region: the noise power is proportional to the
    crop's, and inversely proportional to the `sensitivity` (32,) of each channel pair.
    """
    noise_fractions = (QUANTISER_NOISE / sensitivity).repeat_interleave(2)
    # `power` is that of the latents plus the noise, of which `noise_fractions` are fractions.
    signal_fraction = (1 - noise_fractions.mean()).clamp(min=0.5)
    power = latents.square().mean((1, 2, 3), keepdim=True) / signal_fraction
    return latents + noise * (power * noise_fractions + 1e-12).sqrt()


def add_codec_noise(codec: Codec, latents: Tensor, noise: Tensor) -> Tensor:
    """Return `latents` plus `noise`, scaled as the quantisation noise of `codec`."""
    return add_quantisation_noise(latents, codec.sensitivity, noise)


def compute_crop_errors(decoded: Tensor, cells: Tensor) -> Tensor:
    """Return each crop's mean squared error (n,) between `decoded` and `cells` (n, h, w, 192)."""
    return (decoded - cells).square().mean((1, 2, 3))


def compute_log_loss(errors: Tensor) -> Tensor:
    """Return the mean of ln(`errors` + `ERROR_FLOOR`), for `errors` (n,): a proxy for −PSNR."""
    return (errors + ERROR_FLOOR).log().mean()


def estimate_crop_bytes(architecture: CodecArchitecture) -> int:
    """Return the approximate bytes of float32 activations per crop for `architecture`."""
    block_channel_count = (
        architecture.encoder_width * architecture.encoder_blocks
        + architecture.decoder_width * architecture.decoder_blocks
    )
    values_per_cell = ACTIVATIONS_PER_BLOCK_CHANNEL * block_channel_count + ACTIVATIONS_PER_CELL
    return torch.float32.itemsize * (CROP_SIZE // CELL_SIZE) ** 2 * values_per_cell


class ReconstructionObjective(nn.Module):
    """The loss of ordinary training: the error of crops that are encoded, distorted and decoded."""

    def __init__(
        self,
        codec: Codec,
        crop_sampler: CropSampler,
        schedule: TrainingSchedule,
        process_group: ProcessGroup,
        distort: Distortion = add_codec_noise,
    ) -> None:
        super().__init__()
        self.distort = distort
        process_group.check_batch_size(schedule.batch, schedule.batch)
        process_group.check_memory(schedule.batch, estimate_crop_bytes(codec.architecture))
        self.codec = codec
        self.crop_sampler = crop_sampler
        self.schedule = schedule
        self.process_group = process_group

    def forward(self, step_index: int) -> tuple[Tensor, Tensor]:
        """Return the loss of step `step_index`, and the MSE of each of this process's crops."""
        codec = self.codec
        rng = np.random.default_rng([self.schedule.seed, step_index])
        batch_size = self.schedule.batch
        select_local_rows = self.process_group.select_local_rows
        crop_cells = self.crop_sampler.crop_size // CELL_SIZE
        cells = pack_cells(select_local_rows(self.crop_sampler.sample_crops(batch_size, rng)))
        channel_counts = np.where(
            rng.random(batch_size) < TRUNCATED_FRACTION, 16 * rng.integers(1, 4, batch_size), 64
        )
        channel_mask = select_local_rows(
            np.arange(LATENT_CHANNEL_COUNT) < channel_counts[:, None, None, None]
        )
        noise_shape = (batch_size, crop_cells, crop_cells, LATENT_CHANNEL_COUNT)
        noise = select_local_rows(rng.standard_normal(noise_shape, np.float32))
        latents = codec.encode(cells)
        stored_latents = self.distort(codec, latents, noise) * channel_mask
        errors = compute_crop_errors(codec.decode(stored_latents), cells)
        loss = compute_log_loss(errors) * self.process_group.compute_local_weight(batch_size)
        return loss + self.compute_penalty(step_index, rng), errors.detach()

    def compute_penalty(self, step_index: int, rng: np.random.Generator) -> Tensor | float:
        """Return the term that a subclass adds to the loss of step `step_index`.

        It is the last to draw from `rng`, so all objectives train on the same crops and noise.
        """
        return 0.0


class AdamOptimiser:
    """Adam with eagerly allocated state, so that a checkpoint can be loaded into it in place.

    It calls torch's functional API, since `torch.optim.Adam` imports `torch._dynamo`, which takes
    over a second.
    """

    def __init__(self, module: nn.Module) -> None:
        self.parameters = dict(module.named_parameters())
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.state[f"{name}.step"] = parameter.new_zeros(())
            self.state[f"{name}.exp_avg"] = torch.zeros_like(parameter)
            self.state[f"{name}.exp_avg_sq"] = torch.zeros_like(parameter)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Update the parameters that have gradients at `learning_rate`, and clear the gradients."""
        gradients = {
            name: parameter.grad
            for name, parameter in self.parameters.items()
            if parameter.grad is not None
        }
        step_counts, first_moments, second_moments = (
            [self.state[f"{name}.{key}"] for name in gradients]
            for key in ("step", "exp_avg", "exp_avg_sq")
        )
        parameters = [self.parameters[name] for name in gradients]
        adam(
            [*parameters],
            [*gradients.values()],
            first_moments,
            second_moments,
            [],
            step_counts,
            lr=learning_rate,
            **ADAM_OPTIONS,
        )
        for parameter in parameters:
            parameter.grad = None


class CodecTrainer:
    """Optimises a codec on an objective.

    Each step has its own random seed, so a resumed run equals an uninterrupted one.
    """

    def __init__(self, objective: ReconstructionObjective) -> None:
        self.codec = objective.codec
        self.process_group = objective.process_group
        self.schedule = objective.schedule
        self.objective = self.process_group.wrap_data_parallel(objective)
        self.optimiser = AdamOptimiser(self.codec)

    def get_state(self) -> dict[str, Tensor]:
        """Return the codec's and the optimiser's tensors, by name, as views to save or restore."""
        return {**self.codec.state_dict(), **self.optimiser.state}

    def step(self, step_index: int) -> float:
        """Run training step `step_index`, and return the batch's mean PSNR in dB."""
        loss, errors = self.objective(step_index)
        loss.backward()
        nn.utils.clip_grad_norm_(self.codec.parameters(), 1.0)
        self.optimiser.step(self.schedule.compute_learning_rate(step_index))
        psnr = -10 * errors.clamp(min=1e-8).log10().mean()
        return self.process_group.average(
            psnr * self.process_group.compute_local_weight(self.schedule.batch)
        )
