"""A codec's errors on new pictures and stored percepts, through the commands' own code path."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from time import process_time

import numpy as np
import torch
from numpy.typing import NDArray

from cliste_cli.codec.network import Codec
from cliste_cli.codec.tiling import GridArray, decode_latents, encode_pictures
from cliste_cli.continual.percept_formats import PackedPerceptFormat, PerceptFormat
from cliste_cli.continual.windows import MemoryWindow
from cliste_cli.metrics import compute_mse
from cliste_cli.picture import CELL_SIZE, Pixels

type MseArray = NDArray[np.float64]  # one mean squared error for each picture
# The approximate error of storing a readback again, relative to that of storing its original.
REENCODING_ERROR_RATIO = 0.5


def compute_errors(results: Iterable[Pixels], references: Iterable[Pixels]) -> MseArray:
    """Return the MSE between each of `results` and its counterpart in `references`."""
    return np.array(list(map(compute_mse, results, references, strict=True)))


def _compute_log_of_mean(values: NDArray[np.float64]) -> float:
    return float(np.log(values.mean() + 1e-12))


def encode_to_grids(codec: Codec, pictures: Iterable[Pixels]) -> list[GridArray]:
    """Return the latents (rows, columns, 64) that `codec` gives for each of `pictures`."""
    return [grid for _, grid in encode_pictures(codec, enumerate(pictures))]


def reconstruct_pictures(
    codec: Codec, pictures: Sequence[Pixels], percept_format: PerceptFormat
) -> list[Pixels]:
    """Return `pictures` after encoding by `codec`, storage in `percept_format` and decoding."""
    encoded = encode_pictures(codec, zip(pictures, pictures, strict=True))
    stored = (
        (source, percept_format.simulate_storage(codec, grid, *source.shape[:2])[0])
        for source, grid in encoded
    )
    return [
        decoded[: len(source), : source.shape[1]]
        for source, decoded in decode_latents(codec, stored)
    ]


def compute_reconstruction_errors(
    codec: Codec, pictures: Sequence[Pixels], percept_format: PerceptFormat
) -> MseArray:
    """Return the MSE of each of `pictures` after a round trip by `codec` and `percept_format`."""
    return compute_errors(reconstruct_pictures(codec, pictures, percept_format), pictures)


def measure_stored_bytes(
    codec: Codec, pictures: Sequence[Pixels], percept_format: PerceptFormat
) -> NDArray[np.float64]:
    """Return the bytes of each of `pictures`, encoded by `codec` and stored in `percept_format`."""
    encoded = encode_pictures(codec, zip(pictures, pictures, strict=True))
    return np.array(
        [
            percept_format.simulate_storage(codec, grid, *source.shape[:2])[1]
            for source, grid in encoded
        ],
        float,
    )


@dataclass(frozen=True)
class CodecLineage:
    """The earlier codecs with which a trained codec is compared."""

    base_codec: Codec  # the codec from which training starts
    encoding_codecs: Mapping[str, Codec]  # the codecs of the memory's generations, by name
    percept_format: PerceptFormat  # that of the memory's last segment; applied to new pictures

    def decode_windows(
        self, memory_windows: Iterable[MemoryWindow], codec: Codec | None = None
    ) -> list[Pixels]:
        """Return the readbacks of `memory_windows` by `codec`, or else by their encoding codecs."""
        return [
            pixels[: window.height, : window.width]
            for codec_name, windows in groupby(
                memory_windows, lambda window: window.encoding_codec_name
            )
            for window, pixels in decode_latents(
                codec or self.encoding_codecs[codec_name],
                ((window, window.latents) for window in windows),
                encoding_codec_name=codec_name,
            )
        ]

    @torch.inference_mode()
    def measure_decoder_drift(
        self, memory_windows: Sequence[MemoryWindow], codec: Codec
    ) -> MseArray:
        """Return the MSE between `codec` and the encoding codec on each of `memory_windows`.

        The readbacks are compared before rounding to 8 bits, which would inflate the difference.
        """
        decoding_codecs = {name: codec.build_decoding_codec(name) for name in self.encoding_codecs}
        drifts = []
        for window in memory_windows:
            latents = torch.tensor(window.latents[None], dtype=torch.float32, device=codec.device)
            new_cells, old_cells = (
                codecs[window.encoding_codec_name].decode(latents).clamp(-0.5, 0.5)
                for codecs in (decoding_codecs, self.encoding_codecs)
            )
            difference = (new_cells - old_cells)[
                :, : -(-window.height // CELL_SIZE), : -(-window.width // CELL_SIZE)
            ]
            drifts.append(float(difference.square().mean()))
        return np.array(drifts)

    def estimate_errors(self, memory_windows: Sequence[MemoryWindow]) -> MseArray:
        """Return the MSE with which each of `memory_windows` was stored, without its original.

        The estimate is the error of storing the readback again, shifted by half a cell, divided
        by `REENCODING_ERROR_RATIO`.
        """
        reencoding_errors = []
        for window, readback in zip(
            memory_windows, self.decode_windows(memory_windows), strict=True
        ):
            shifted = np.pad(
                readback, ((CELL_SIZE // 2, 0), (CELL_SIZE // 2, 0), (0, 0)), mode="reflect"
            )
            (error,) = compute_reconstruction_errors(
                self.encoding_codecs[window.encoding_codec_name], [shifted], window.percept_format
            )
            reencoding_errors.append(error)
        return np.array([error / REENCODING_ERROR_RATIO for error in reencoding_errors])

    def measure_encoder_drift(self, codec: Codec, pictures: Sequence[Pixels]) -> float | None:
        """Return ‖new − old‖² / ‖old‖² in percent, or None if there are no `pictures`.

        new and old are the latents of `pictures` by `codec` and by the base codec.
        """
        if not pictures:
            return None
        grid_pairs = zip(
            encode_to_grids(codec, pictures),
            encode_to_grids(self.base_codec, pictures),
            strict=True,
        )
        energies = [
            [np.square(grid, dtype=float).sum() for grid in (new - old, old)]
            for new, old in grid_pairs
        ]
        drift_energy, base_energy = np.sum(energies, axis=0)
        return float(100 * drift_energy / max(base_energy, 1e-12))

    def measure_cpu_time(self, codec: Codec, pictures: Sequence[Pixels]) -> float | None:
        """Return the CPU milliseconds per megapixel for `codec` to store and read back `pictures`.

        Returns None if there are no pictures.
        """
        start_time = process_time()
        pixel_count = sum(
            pixels.size // 3
            for pixels in reconstruct_pictures(codec, pictures, self.percept_format)
        )
        return 1e9 * (process_time() - start_time) / pixel_count if pixel_count else None


@dataclass(frozen=True)
class PairedErrors:
    """The errors, or the byte counts, of the same pictures before and after training."""

    before: MseArray
    after: MseArray

    @property
    def percent_change(self) -> float | None:
        """Return the change of the mean in percent, or None if there are no pictures."""
        if not len(self.before):
            return None
        return float(100 * (self.after - self.before).sum() / max(self.before.sum(), 1e-12))


@dataclass(frozen=True)
class PictureSplit:
    """New pictures, or a domain's, on which a trained codec is compared with the base codec."""

    lineage: CodecLineage
    sources: Sequence[Pixels]

    @cached_property
    def baseline_errors(self) -> MseArray:
        """Return the base codec's reconstruction MSE on each picture."""
        return compute_reconstruction_errors(
            self.lineage.base_codec, self.sources, self.lineage.percept_format
        )

    def compare(self, codec: Codec) -> PairedErrors:
        """Return each picture's reconstruction MSE by the base codec and by `codec`."""
        return PairedErrors(
            self.baseline_errors,
            compute_reconstruction_errors(codec, self.sources, self.lineage.percept_format),
        )

    def compare_bytes(self, codec: Codec, packed_format: PackedPerceptFormat) -> PairedErrors:
        """Return each picture's bytes by the base codec, and by `codec` at the same mean MSE.

        Bytes are modelled as a power of the error, fitted at the quality of `packed_format` and
        at an adjacent quality.
        """
        baseline_bytes = measure_stored_bytes(self.lineage.base_codec, self.sources, packed_format)
        if not self.sources:
            return PairedErrors(baseline_bytes, baseline_bytes)
        formats = packed_format, packed_format.with_adjacent_quality()
        byte_counts, adjacent_byte_counts = (
            measure_stored_bytes(codec, self.sources, percept_format) for percept_format in formats
        )
        log_error, adjacent_log_error = (
            _compute_log_of_mean(compute_reconstruction_errors(codec, self.sources, percept_format))
            for percept_format in formats
        )
        log_bytes = _compute_log_of_mean(byte_counts)
        adjacent_log_bytes = _compute_log_of_mean(adjacent_byte_counts)
        slope = (adjacent_log_bytes - log_bytes) / (adjacent_log_error - log_error or np.inf)
        log_error_ratio = _compute_log_of_mean(self.baseline_errors) - log_error
        return PairedErrors(baseline_bytes, byte_counts * np.exp(min(slope, 0) * log_error_ratio))


@dataclass(frozen=True)
class MemorySplit:
    """Stored percepts on which a trained codec is compared with their encoding codecs."""

    lineage: CodecLineage
    memory_windows: Sequence[MemoryWindow]  # either all have originals, or none has

    @cached_property
    def baseline_readbacks(self) -> list[Pixels]:
        """Return each window as its encoding codec decodes it."""
        return self.lineage.decode_windows(self.memory_windows)

    @property
    def has_originals(self) -> bool:
        """Return whether the windows' original pixels were supplied."""
        return any(window.original is not None for window in self.memory_windows)

    @cached_property
    def references(self) -> list[Pixels]:
        """Return the originals if they were supplied, or else the baseline readbacks."""
        return [
            window.original for window in self.memory_windows if window.original is not None
        ] or self.baseline_readbacks

    @cached_property
    def baseline_errors(self) -> MseArray:
        """Return each window's MSE by its encoding codec; an estimate if there are no originals."""
        if self.has_originals:
            return compute_errors(self.baseline_readbacks, self.references)
        return self.lineage.estimate_errors(self.memory_windows)

    def compare(self, codec: Codec) -> tuple[PairedErrors, MseArray]:
        """Return each window's readback MSE by its encoding codec and by `codec`, and its drift.

        Without originals, the MSE by `codec` is taken as the baseline error plus the drift.
        """
        drift = self.lineage.measure_decoder_drift(self.memory_windows, codec)
        if not self.has_originals:
            return PairedErrors(self.baseline_errors, self.baseline_errors + drift), drift
        errors = compute_errors(
            self.lineage.decode_windows(self.memory_windows, codec), self.references
        )
        return PairedErrors(self.baseline_errors, errors), drift
