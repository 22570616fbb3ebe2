"""The loss that trains a codec for fixed-size and packed percepts, with the entropy model."""

from typing import NamedTuple

import numpy as np
import torch
from float_prior import FloatEntropyModel
from torch import Tensor, nn

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.network import LATENT_CHANNEL_COUNT, Codec, pack_cells
from cliste_cli.codec.training import (
    TRUNCATED_FRACTION,
    add_quantisation_noise,
    compute_crop_errors,
)
from cliste_cli.vsa.prior import FRACTION_BITS
from cliste_cli.vsa.tile_coder import encode_tile

BATCH_SIZE = 24  # crops per training step
# The minimum, mode and maximum of a triangular distribution: step sizes of 3, 23 and 150 levels.
LOG_STEP_SIZE_DISTRIBUTION = -10, 2, 13
RATE_WEIGHT = 0.13  # the squared error, in quantiser steps, that costs as much as one bit
ERROR_FLOOR = 8e-5  # 41 dB; keeps flat crops from dominating the logarithmic loss
COST_FLOOR = 0.06  # likewise, in squared steps per sample; about half a photograph's cost


class LossBalance(NamedTuple):
    """The division of a batch and of its loss between the two percept formats."""

    packed_crop_count: int  # the rest of the batch passes through the fixed-size percept
    packed_loss_weight: float  # relative to the loss of the rest


def _sample_log_step_sizes(count: int, rng: np.random.Generator) -> Tensor:
    return torch.from_numpy(rng.triangular(*LOG_STEP_SIZE_DISTRIBUTION, count).round()).float()


class RateDistortionObjective(nn.Module):
    """A codec and its entropy model. The real coder quantises, with straight-through gradients."""

    def __init__(self, codec: Codec) -> None:
        super().__init__()
        self.codec = codec
        self.prior = FloatEntropyModel(
            codec.basis[:LATENT_CHANNEL_COUNT], codec.spread[:LATENT_CHANNEL_COUNT]
        )

    def pack(self, latents: Tensor, log_step_sizes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return `latents` as read back, the bits per cell (n,), and their smooth surrogate (n,).

        `latents` are (n, h, w, 64). `log_step_sizes` (n,) are in quarter octaves above 16 levels.
        """
        codec = self.codec
        rotation = self.prior.compute_rotation()
        prior = self.prior.to_fixed_point()
        step_sizes = 16 / 255 * 2 ** (log_step_sizes[:, None, None, None] / 4)
        scale = codec.spread[:LATENT_CHANNEL_COUNT] / codec.log_gain.exp() / step_sizes
        targets = latents * scale @ rotation
        coded = [
            encode_tile(prior, crop, int(log_step_size))[1:]
            for crop, log_step_size in zip(targets.detach().numpy(), log_step_sizes, strict=True)
        ]
        values, residuals = torch.from_numpy(np.array(coded, np.float32)).unbind(1)
        error = (values / 2**FRACTION_BITS - targets).detach()
        bits, surrogate_bits = self.prior(targets, targets + error, residuals, log_step_sizes)
        return latents + error @ rotation.detach().T / scale, bits, surrogate_bits

    def compute_joint_loss(
        self, crop_sampler: CropSampler, balance: LossBalance, rng: np.random.Generator
    ) -> Tensor:
        """Return the loss of codec and prior on a batch from `crop_sampler`, split by `balance`.

        It is the log error of the fixed-size crops plus the log rate-distortion cost of the rest.
        """
        codec = self.codec
        cells = pack_cells(torch.from_numpy(crop_sampler.sample_crops(BATCH_SIZE, rng)))
        fixed_count = BATCH_SIZE - balance.packed_crop_count
        row_counts = [fixed_count, balance.packed_crop_count]
        fixed_latents, packed_latents = codec.encode(cells).split(row_counts)
        channel_counts = np.where(
            rng.random(fixed_count) < TRUNCATED_FRACTION, 16 * rng.integers(1, 4, fixed_count), 64
        )
        channel_mask = torch.from_numpy(
            np.arange(LATENT_CHANNEL_COUNT) < channel_counts[:, None, None, None]
        )
        noise = torch.from_numpy(rng.standard_normal(fixed_latents.shape, np.float32))
        log_step_sizes = _sample_log_step_sizes(balance.packed_crop_count, rng)
        packed_latents, bits, surrogate_bits = self.pack(packed_latents, log_step_sizes)
        noisy_latents = add_quantisation_noise(fixed_latents, codec.sensitivity, noise)
        stored_latents = torch.cat([noisy_latents * channel_mask, packed_latents])
        errors = compute_crop_errors(codec.decode(stored_latents), cells)
        fixed_errors, packed_errors = errors.split(row_counts)
        # The rate has the value of `bits`, and the gradients of both terms.
        rate = (bits + surrogate_bits - surrogate_bits.detach()) / cells.shape[3]
        distortion: Tensor = packed_errors / (16 / 255) ** 2 / 2 ** (log_step_sizes / 2)
        cost = distortion + RATE_WEIGHT * rate
        fixed_loss: Tensor = (fixed_errors + ERROR_FLOOR).log().mean()
        return fixed_loss + balance.packed_loss_weight * (cost + COST_FLOOR).log().mean()

    def compute_prior_loss(
        self, crop_sampler: CropSampler, balance: LossBalance, rng: np.random.Generator
    ) -> Tensor:
        """Return the rate loss on crops from `crop_sampler`, for training the prior.

        `balance` gives the number of crops and the weight of the loss. Of the codec's parameters,
        only `log_gain` receives a gradient.
        """
        crops = crop_sampler.sample_crops(balance.packed_crop_count, rng)
        with torch.no_grad():
            latents = self.codec.encode(pack_cells(torch.from_numpy(crops)))
        log_step_sizes = _sample_log_step_sizes(balance.packed_crop_count, rng)
        _, bits, surrogate_bits = self.pack(latents, log_step_sizes)
        rate = (bits + surrogate_bits - surrogate_bits.detach()) / self.codec.basis.shape[1]
        return balance.packed_loss_weight * (2 * RATE_WEIGHT * rate + COST_FLOOR).log().mean() / 2
