"""The codec: a fixed linear transform of each 8×8 cell, corrected by two small networks.

pixels → cells ─┬─ principal components ─┬→ latents ─┬─ inverse components ─┬→ cells → pixels
                └─ encoder blocks ───────┘           └─ decoder blocks ─────┘

Every tensor is channels-last, so all layers but the 3×3 convolutions are plain matrix products.
In shapes, n is the batch size, and h and w count cells. A codec's ancestors are the earlier codecs
from which `continue` trained it.

The names of parameters, buffers and submodules are stored in codec stores, and must not change.
"""

from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from cliste_cli.codec.device import enable_autocast
from cliste_cli.picture import CELL_SIZE

LATENT_CHANNEL_COUNT = 64
VALUES_PER_CELL = CELL_SIZE * CELL_SIZE * 3
CORRECTION_SCALE = 0.03  # the size of a typical correction, so that the networks work at unit scale
WHITENING_EPSILON = 0.02  # added to each standard deviation, so weak components are amplified less
ADAPTER_WEIGHT_SCALE = 2  # multiplies an adapter's weights, so they learn faster than the decoder's
RANK_DIVISORS = {"stem": 2, "expand": 2, "project": 4, "head": 1}  # of an adapter's rank, by layer
CodecComponent = Literal["encoder", "decoder"]


@dataclass(frozen=True)
class CodecArchitecture:
    """The channel count (width) and block count of each correction network.

    The encoder is the smaller one, since every picture is encoded and few are read back.
    """

    encoder_width: int = 96
    encoder_blocks: int = 2
    decoder_width: int = 128
    decoder_blocks: int = 4


def pack_cells(pixels: Tensor) -> Tensor:
    """Convert `pixels` (n, 8h, 8w, 3) in 0..255 to cells (n, h, w, 192) in −½..½."""
    cells: Tensor = (
        pixels.flatten(2)
        .unflatten(2, (-1, CELL_SIZE * 3))
        .unflatten(1, (-1, CELL_SIZE))
        .transpose(2, 3)
    )
    return cells.flatten(3).div(255).sub_(0.5)


def unpack_cells(cells: Tensor) -> Tensor:
    """Convert `cells` (n, h, w, 192) in −½..½ to uint8 pixels (n, 8h, 8w, 3)."""
    # The offset is 127.5 + 0.5, so that the cast's truncation rounds to the nearest level.
    levels = cells.mul(255).add_(128).clamp_(0, 255).to(torch.uint8)
    rows: Tensor = levels.unflatten(3, (CELL_SIZE, CELL_SIZE * 3)).transpose(2, 3)
    return rows.reshape(len(cells), cells.shape[1] * CELL_SIZE, -1, 3)


class GatedBlock(nn.Module):
    """A depthwise 3×3 convolution, followed by a residual bilinear gate."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
        self.expand = nn.Linear(width, 2 * width)
        self.project = nn.Linear(width, width)
        # Start near the identity: a kernel near a unit impulse, and a small residual.
        self.mix.weight.data *= 0.3
        self.mix.weight.data[:, :, 1, 1] += 1
        self.project.weight.data *= 0.3

    def forward(self, x: Tensor) -> Tensor:
        """Return m + project(a ⊙ b), where m = mix(`x`) and a, b = expand(layer_norm(m)).

        `x` and the result have shape (n, h, w, width).
        """
        mixed: Tensor = self.mix(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        normalised = functional.layer_norm(mixed, x.shape[-1:])
        with enable_autocast(x.device):
            a, b = self.expand(normalised).chunk(2, -1)
            residual: Tensor = self.project(a * b)
        return mixed + residual


class CorrectionNetwork(nn.Module):
    """Gated blocks between two linear layers.

    Its initial output is near zero, so an untrained codec is plain PCA.
    """

    def __init__(self, input_size: int, width: int, block_count: int, output_size: int) -> None:
        super().__init__()
        self.stem = nn.Linear(input_size, width)
        self.blocks = nn.Sequential(*(GatedBlock(width) for _ in range(block_count)))
        self.head = nn.Linear(width, output_size)
        self.head.weight.data *= 0.01
        self.head.bias.data.zero_()

    def forward(self, x: Tensor, whitening: Tensor | None = None) -> Tensor:
        """Return the correction (n, h, w, output_size) for `x` (n, h, w, input_size).

        `whitening` is a square matrix that is applied to `x` first, fused into the stem's weight.
        """
        weight = self.stem.weight if whitening is None else self.stem.weight @ whitening
        y: Tensor = self.head(self.blocks(functional.linear(x, weight, self.stem.bias)))
        return y


class LowRankAdapter(nn.Module):
    """Weight deltas that adapt a codec's decoder or encoder to an ancestor's latents.

    A matrix's delta is a low-rank product. Biases, convolution kernels and gains have dense deltas.
    """

    def __init__(self, codec: Codec, rank: int, component: CodecComponent = "decoder") -> None:
        """Create zero deltas for `component` of `codec`, and for its `log_gain`.

        The rank of a matrix's delta is `rank` / `RANK_DIVISORS[layer]`, rounded up.
        """
        super().__init__()
        self.rank = rank
        self.changes = nn.ModuleDict()  # parameter name, with "/" for "." → its delta's factors
        for name, weight in [
            ("log_gain", codec.log_gain),
            *codec.get_submodule(component).named_parameters(component),
        ]:
            factors = [torch.zeros(weight.shape)]
            if weight.ndim == 2:
                row_count, column_count = weight.shape
                layer_rank = -(-rank // RANK_DIVISORS[name.split(".")[-2]])
                down_projection = torch.randn(layer_rank, column_count) / (
                    ADAPTER_WEIGHT_SCALE * column_count**0.5
                )
                factors = [torch.zeros(row_count, layer_rank), down_projection]
            self.changes[name.replace(".", "/")] = nn.ParameterList(map(nn.Parameter, factors))

    def forward(self, codec: Codec) -> dict[str, Tensor]:
        """Return the weights of `codec` plus their deltas, by parameter name."""
        weights = {}
        for key, factors in self.changes.items():
            name = key.replace("/", ".")
            delta = reduce(
                torch.matmul, (ADAPTER_WEIGHT_SCALE * factor for factor in factors.parameters())
            )
            weights[name] = codec.get_parameter(name) + delta
        return weights


class Codec(nn.Module):
    """An encoder and a decoder, with their adapters for the latents of ancestor codecs.

    Latents have about unit variance in every channel. A channel's effect on the pixels is given
    by `sensitivity`, by which the percept quantiser shapes its noise.
    """

    basis: Tensor  # (192, 192) principal components of cells, as rows, by decreasing variance
    spread: Tensor  # (192,) their standard deviations

    def __init__(self, architecture: CodecArchitecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.register_buffer("basis", torch.eye(VALUES_PER_CELL))
        self.register_buffer("spread", torch.ones(VALUES_PER_CELL))
        self.encoder = CorrectionNetwork(
            VALUES_PER_CELL,
            architecture.encoder_width,
            architecture.encoder_blocks,
            LATENT_CHANNEL_COUNT,
        )
        self.decoder = CorrectionNetwork(
            LATENT_CHANNEL_COUNT,
            architecture.decoder_width,
            architecture.decoder_blocks,
            VALUES_PER_CELL,
        )
        # The encoder multiplies each latent channel by its gain, and the decoder divides by it.
        self.log_gain = nn.Parameter(torch.zeros(LATENT_CHANNEL_COUNT))
        self.log_sensitivity = nn.Parameter(torch.zeros(LATENT_CHANNEL_COUNT // 2))
        self.adapters = nn.ModuleDict()  # ancestor's name → adapter that decodes its latents
        self.cue_adapters = nn.ModuleDict()  # ancestor's name → adapter that encodes as it does

    @property
    def device(self) -> torch.device:
        """Return the device that holds the weights."""
        return self.basis.device

    @property
    def sensitivity(self) -> Tensor:
        """Return (32,) each channel pair's pixel MSE per noise power, with geometric mean 1."""
        return (self.log_sensitivity - self.log_sensitivity.mean()).exp()

    def encode(self, cells: Tensor) -> Tensor:
        """Return the latents (n, h, w, 64) of `cells` (n, h, w, 192)."""
        whitening = self.basis / (self.spread[:, None] + WHITENING_EPSILON)
        correction = self.encoder(cells, whitening)
        components = torch.add(
            cells @ self.basis[:LATENT_CHANNEL_COUNT].T, correction, alpha=CORRECTION_SCALE
        )
        return components * (self.log_gain.exp() / self.spread[:LATENT_CHANNEL_COUNT])

    def decode(self, latents: Tensor) -> Tensor:
        """Return the cells (n, h, w, 192) of `latents` (n, h, w, 64)."""
        whitened = latents / self.log_gain.exp()
        cells = whitened @ (
            self.basis[:LATENT_CHANNEL_COUNT] * self.spread[:LATENT_CHANNEL_COUNT, None]
        )
        return cells.add_(self.decoder(whitened), alpha=CORRECTION_SCALE)

    def forward(self, x: Tensor, component: CodecComponent = "decoder") -> Tensor:
        """Return `x` passed through `component`. This is the entry point for `functional_call`."""
        return self.decode(x) if component == "decoder" else self.encode(x)

    def compute_adapted_weights(self, encoding_codec_name: str) -> dict[str, Tensor]:
        """Return the weights to override for decoding the latents of `encoding_codec_name`.

        The result is empty if there is no adapter for that codec.
        """
        if encoding_codec_name not in self.adapters:
            return {}
        weights: dict[str, Tensor] = self.adapters[encoding_codec_name](self)
        return weights

    def build_decoding_codec(self, encoding_codec_name: str) -> Codec:
        """Return a codec that decodes the latents of `encoding_codec_name`."""
        return self._merge_adapter(self.adapters, encoding_codec_name)

    def build_cue_encoder(self, encoding_codec_name: str) -> Codec:
        """Return a codec that encodes cues to compare with the latents of `encoding_codec_name`."""
        return self._merge_adapter(self.cue_adapters, encoding_codec_name)

    def _merge_adapter(self, adapters: nn.ModuleDict, encoding_codec_name: str) -> Codec:
        """Return a copy with the named adapter merged in, or this codec if there is none."""
        if encoding_codec_name not in adapters:
            return self
        adapted_codec = deepcopy(self)
        adapted_codec.load_state_dict(adapters[encoding_codec_name](self), strict=False)
        return adapted_codec
