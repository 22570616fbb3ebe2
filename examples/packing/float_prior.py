"""The trainable floating-point form of `EntropyModel`, and its conversion to fixed point."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cliste_cli.picture import CELL_SIZE
from cliste_cli.vsa import prior as spec
from cliste_cli.vsa.prior import (
    CHANNEL_COUNT,
    COLOUR_CHANNEL_COUNT,
    CORNER_CHANNEL_COUNT,
    DISTRIBUTION_COUNT,
    GATE_COUNT,
    GROUP_BOUNDARIES,
    HIDDEN_SIZE,
    EntropyModel,
)

MIN_LOG2_MAGNITUDE = -11  # log₂ of the mean magnitude in the narrowest distribution
KNOT_COUNT = 10  # of the piecewise-linear learned correction to the geometric distributions
MIN_SURROGATE_SCALE = 0.21  # steps; the smooth rate's scale when nearly all residuals are zero
# For each neighbour class but the first, which is the cell itself: the earlier cells, as (rows up,
# columns left), whose residuals it sums.
NEIGHBOUR_CLASS_OFFSETS = [
    [(0, 1)],
    [(1, 0)],
    [(1, 1), (1, -1)],
    [(0, 2), (1, 2), (1, -2), (2, 1), (2, 0), (2, -1)],
]
ACTIVITY_WEIGHT_SCALE = 0.3  # slows the learning of these weights, since hundreds are summed


def compute_cosine_patterns(basis: Tensor, standard_deviations: Tensor) -> Tensor:
    """Return (64, 192) the opponent-colour DCT patterns that `basis` (64, 192) spans best.

    The three constant patterns come first. The others are sorted by decreasing variance, given the
    `standard_deviations` (64,) of the rows of `basis`.
    """
    cosines = torch.cos(
        torch.outer(torch.arange(CELL_SIZE), torch.arange(CELL_SIZE) + 0.5) * torch.pi / CELL_SIZE
    )
    colours = torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]])
    patterns = functional.normalize(torch.kron(torch.kron(cosines, cosines), colours))
    energies = (patterns @ basis.T).square()
    indices = (
        energies[COLOUR_CHANNEL_COUNT:].sum(1).topk(CHANNEL_COUNT - COLOUR_CHANNEL_COUNT).indices
        + COLOUR_CHANNEL_COUNT
    )
    order = indices[(energies[indices] @ standard_deviations.square()).argsort(descending=True)]
    return torch.cat([patterns[:COLOUR_CHANNEL_COUNT], patterns[order]])


def _shift_grid(grid: Tensor, rows_up: int, columns_left: int) -> Tensor:
    """Return each cell's neighbour in `grid` (n, rows, columns, channels), or 0 if outside it."""
    return functional.pad(grid, (0, 0, columns_left, -columns_left, rows_up, -rows_up))


def _compute_log_magnitude(values: Tensor) -> Tensor:
    """Return log₂(1 + |`values`|), rounded down to a quarter as in `LOG_MAGNITUDE_TABLE`."""
    sixteenths = (16 * values.detach().abs()).round().clamp(max=len(spec.LOG_MAGNITUDE_TABLE) - 1)
    return (4 * torch.log2(1 + sixteenths / 16) + 1e-4).floor() / 4


class FloatEntropyModel(nn.Module):
    """A differentiable entropy model, with a learned rotation of the codec's channels.

    The parameter names are checkpoint keys. Those that differ in `EntropyModel` are:

    left, above   neighbour_weights
    within        intra_cell_weights
    activity      activity_weights
    clues         side_feature_weights
    heads         head_weights
    doubt         mean_magnitude_weights
    """

    start: Tensor  # (64, 64) the initial rotation, from a codec's components to cosine patterns

    def __init__(self, basis: Tensor, standard_deviations: Tensor) -> None:
        super().__init__()
        u, _, vh = torch.linalg.svd(basis @ compute_cosine_patterns(basis, standard_deviations).T)
        self.register_buffer("start", u @ vh)
        # Its antisymmetric part generates the learned rotation.
        self.turn = nn.Parameter(
            torch.zeros(CHANNEL_COUNT - COLOUR_CHANNEL_COUNT, CHANNEL_COUNT - COLOUR_CHANNEL_COUNT)
        )
        self.left = nn.Parameter(torch.zeros(CHANNEL_COUNT, spec.CONTEXT_SIZE))
        self.above = nn.Parameter(torch.zeros(CHANNEL_COUNT, spec.CONTEXT_SIZE))
        self.within = nn.Parameter(torch.zeros(CHANNEL_COUNT, CHANNEL_COUNT))
        self.activity = nn.Parameter(
            0.05 * torch.randn(CHANNEL_COUNT, spec.NEIGHBOUR_CLASS_COUNT * HIDDEN_SIZE)
        )
        self.clues = nn.Parameter(0.1 * torch.randn(spec.SIDE_FEATURE_COUNT, HIDDEN_SIZE))
        self.hidden_bias = nn.Parameter(torch.full((len(GROUP_BOUNDARIES) - 1, HIDDEN_SIZE), 0.2))
        self.heads = nn.Parameter(0.02 * torch.randn(spec.HEAD_COUNT, HIDDEN_SIZE))
        log_scales = torch.linspace(0, -4, CHANNEL_COUNT)
        self.head_bias = nn.Parameter(
            torch.cat([log_scales, torch.ones(spec.HEAD_COUNT - CHANNEL_COUNT)])
        )
        self.doubt = nn.Parameter(torch.zeros(CHANNEL_COUNT))
        # The correction to each token's log-probability, at each knot.
        self.shapes = nn.Parameter(torch.zeros(1, spec.TOKEN_COUNT, KNOT_COUNT))

    def compute_rotation(self) -> Tensor:
        """Return the rotation (64, 64) from the codec's components to the coded channels."""
        learned_rotation = torch.linalg.matrix_exp(0.2 * (self.turn - self.turn.T))
        rotation: Tensor = torch.block_diag(torch.eye(COLOUR_CHANNEL_COUNT), learned_rotation)
        return self.start @ rotation

    def _mask_intra_cell_weights(self) -> Tensor:
        """Return `within`, masked so that a channel predicts only channels of later groups."""
        groups = torch.bucketize(
            torch.arange(CHANNEL_COUNT), torch.tensor(GROUP_BOUNDARIES), right=True
        )
        return self.within * (groups[:, None] < groups)

    def _compute_log_probabilities(self) -> Tensor:
        """Return the natural log-probabilities (DISTRIBUTION_COUNT, TOKEN_COUNT) of the tokens."""
        means = 2 ** (MIN_LOG2_MAGNITUDE + (torch.arange(DISTRIBUTION_COUNT)[:, None] + 0.5) / 4)
        tails = (means / (1 + means)) ** torch.from_numpy(spec.TOKEN_MIN_MAGNITUDES)
        geometric = (1e-6 - tails.diff()).log()
        correction = functional.interpolate(
            self.shapes, DISTRIBUTION_COUNT, mode="linear", align_corners=True
        )
        return (geometric + 3 * correction[0].T).log_softmax(1)

    def forward(
        self, targets: Tensor, values: Tensor, residuals: Tensor, log_step_sizes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each crop's bits per cell (n,), and a smooth surrogate (n,) for that rate.

        The bits have gradients for the distributions, and the surrogate for `targets` and the
        predicted means.

        Args:
            targets: (n, rows, columns, 64) the unquantised channels, in steps.
            values: The coder's reconstruction of `targets`.
            residuals: The integers that the coder stored, in the same shape.
            log_step_sizes: (n,) each crop's step size, in quarter octaves above 16 levels.
        """
        # Three predictions of each value: from the left, from above, and from within the cell.
        row_count, column_count = values.shape[1:3]
        is_top = (torch.arange(row_count) == 0)[:, None, None]
        is_left = (torch.arange(column_count) == 0)[:, None]
        left = _shift_grid(values, 0, 1)
        above = _shift_grid(values, 1, 0)
        above_left, above_right = (
            _shift_grid(values[..., :CORNER_CHANNEL_COUNT], 1, offset) for offset in (1, -1)
        )
        # The neighbours' mean colours, with substitutes at the tile's edges.
        west = torch.where(
            is_left, above[..., :COLOUR_CHANNEL_COUNT], left[..., :COLOUR_CHANNEL_COUNT]
        )
        north = torch.where(is_top, west, above[..., :COLOUR_CHANNEL_COUNT])
        northwest = torch.where(is_top | is_left, north, above_left[..., :COLOUR_CHANNEL_COUNT])
        northeast = torch.where(
            is_top | is_left.flip(0), north, above_right[..., :COLOUR_CHANNEL_COUNT]
        )
        colour = (west + north) / 2
        corners = [
            northwest - colour,
            above_left[..., COLOUR_CHANNEL_COUNT:],
            northeast - colour,
            above_right[..., COLOUR_CHANNEL_COUNT:],
        ]
        predictions = [
            torch.cat([west - colour, left[..., COLOUR_CHANNEL_COUNT:], *corners], 3) @ self.left.T,
            torch.cat([north - colour, above[..., COLOUR_CHANNEL_COUNT:], *corners], 3)
            @ self.above.T,
            residuals @ self._mask_intra_cell_weights(),
        ]

        # The hidden layer gives each channel's scale, and gates that mix the three predictions.
        pairs = (west, north), (west, northwest), (north, northwest), (north, northeast)
        slopes = [_compute_log_magnitude((first - second)[..., :1]) for first, second in pairs]
        tile_features = [is_top.float(), is_left.float(), log_step_sizes[:, None, None, None] / 4]
        side_features = torch.cat(torch.broadcast_tensors(*slopes, *tile_features), 3)
        magnitudes = _compute_log_magnitude(residuals)
        zero = torch.zeros(())
        neighbour_magnitudes = torch.cat(
            [
                sum((_shift_grid(magnitudes, *offset) for offset in offsets), zero)
                for offsets in NEIGHBOUR_CLASS_OFFSETS
            ],
            3,
        )
        activity_weights = ACTIVITY_WEIGHT_SCALE * self.activity
        cell_weights, *neighbour_weights = activity_weights.split(HIDDEN_SIZE, 1)
        hidden = neighbour_magnitudes @ torch.cat(neighbour_weights) + side_features @ self.clues
        log_scales, gates = [], []
        for group, (start, stop) in enumerate(pairwise(GROUP_BOUNDARIES)):
            head_indices = [
                *range(start, stop),
                *(CHANNEL_COUNT + GATE_COUNT * group + i for i in range(GATE_COUNT)),
            ]
            activations = (hidden + self.hidden_bias[group]).relu_()
            outputs = functional.linear(
                activations, self.heads[head_indices], self.head_bias[head_indices]
            )
            group_log_scales, group_gates = outputs.split([stop - start, GATE_COUNT], 3)
            log_scales.append(group_log_scales)
            gates.append(group_gates)
            hidden = hidden + magnitudes[..., start:stop] @ cell_weights[start:stop]
        group_to_channels = torch.eye(len(gates)).repeat_interleave(
            torch.tensor(GROUP_BOUNDARIES).diff(), 1
        )
        weights = torch.stack(gates, 4).unbind(3)
        weighted_predictions = (
            weight @ group_to_channels * prediction
            for weight, prediction in zip(weights, predictions, strict=True)
        )
        mean = sum(weighted_predictions, zero)
        log_scale = torch.cat(log_scales, 3) + self.doubt * _compute_log_magnitude(mean)

        # The bits are interpolated between the two distributions that are nearest to the scale.
        position = (4 * (log_scale - MIN_LOG2_MAGNITUDE) - 0.5).clamp(0, DISTRIBUTION_COUNT - 1.001)
        tokens = torch.from_numpy(spec.TOKEN_BY_MAGNITUDE[residuals.abs().long().numpy()]).long()
        raw_bits = torch.from_numpy(spec.EXTRA_BITS + (spec.TOKEN_MIN_MAGNITUDES[:-1] > 0)).float()
        bit_table = (raw_bits - self._compute_log_probabilities() / np.log(2)).flatten()
        indices = (position.long() * spec.TOKEN_COUNT + tokens).flatten()
        lower_bits, upper_bits = (
            bit_table.gather(0, indices + offset).view_as(position)
            for offset in (0, spec.TOKEN_COUNT)
        )
        error = targets - mean - functional.pad(colour, (0, CHANNEL_COUNT - COLOUR_CHANNEL_COUNT))
        scaled_error = error / (MIN_SURROGATE_SCALE + 0.65 * 2 ** log_scale.detach())
        logistic_loss = 2 * functional.softplus(scaled_error) - scaled_error
        bits = lower_bits.lerp(upper_bits, position.frac())
        surrogate_bits = logistic_loss / np.log(2)
        return bits.sum(3).mean((1, 2)), surrogate_bits.sum(3).mean((1, 2))

    @torch.no_grad()
    def to_fixed_point(self) -> EntropyModel:
        """Return the model with its weights scaled and rounded to the coder's integer formats."""
        total = 1 << spec.PROBABILITY_BITS
        counts = (self._compute_log_probabilities().exp() * (total - spec.TOKEN_COUNT)).long() + 1
        counts[torch.arange(DISTRIBUTION_COUNT), counts.argmax(1)] += total - counts.sum(1)
        scaled_weights = (  # in the order of the fields of `EntropyModel`
            torch.cat([self.left, self.above]) * 2**12,
            self._mask_intra_cell_weights() * 2**12,
            ACTIVITY_WEIGHT_SCALE * self.activity * 2**7,
            self.clues * 2**7,
            self.hidden_bias * 2**9,
            self.heads * 2**10,
            (self.head_bias - MIN_LOG2_MAGNITUDE * (torch.arange(spec.HEAD_COUNT) < CHANNEL_COUNT))
            * 2**19,
            self.doubt * 2**17,
            functional.pad(counts.cumsum(1), (1, 0)).float(),
        )
        dtypes = (dtype for _, dtype in spec.WEIGHT_LAYOUT.values())
        return EntropyModel(
            *(
                weights.round().numpy().astype(dtype)
                for weights, dtype in zip(scaled_weights, dtypes, strict=True)
            )
        )
