"""Evaluation of the trained codec on held-out data: its gates, metrics and example cues."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cliste_cli.codec.network import Codec
from cliste_cli.continual import cue_search
from cliste_cli.continual.gates import (
    MIN_PICTURE_COUNT,
    compute_optional_mean,
    evaluate_error_gate,
    evaluate_retrieval_gate,
)
from cliste_cli.continual.measurement import MemorySplit, PairedErrors, PictureSplit
from cliste_cli.continual.percept_formats import PackedPerceptFormat
from cliste_cli.continual.report import CueOutcome, CuePreview, Gate, Limits
from cliste_cli.continual.selection import PREVIEW_COUNT
from cliste_cli.continual.windows import MemoryWindow
from cliste_cli.picture import Pixels


@dataclass(frozen=True)
class EvaluationResult:
    """The results of a held-out evaluation."""

    gates: list[Gate]
    metrics: dict[str, float | None]  # informational; they do not affect the verdict
    first_cues: list[CuePreview]  # the first cues, whether found or not
    failed_cues: list[CuePreview]  # the first cues that were not found


@dataclass(frozen=True)
class HeldOutEvaluation:
    """The held-out data and the limits by which a trained codec is tested."""

    pictures: PictureSplit  # new pictures, whose error must fall
    domains: Sequence[PictureSplit]  # other pictures, whose error may rise by `limits.loss`
    memories: MemorySplit
    distractors: Sequence[MemoryWindow]  # fill the percept bank if `memories` has too few windows
    cue_count: int
    limits: Limits

    def evaluate_codec(self, codec: Codec) -> EvaluationResult:
        """Return the acuity, readback and retrieval gates of `codec`, with metrics and previews."""
        lineage = self.pictures.lineage
        limits = self.limits
        if isinstance(lineage.percept_format, PackedPerceptFormat):
            measure = "bytes at equal MSE"
            acuity = self.pictures.compare_bytes(codec, lineage.percept_format)
        else:
            measure = "MSE"
            acuity = self.pictures.compare(codec)
        # The limit is subtracted from 0.0, since negating it would give -0.0 by default.
        gates = [evaluate_error_gate("acuity", "new pictures", measure, acuity, 0.0 - limits.gain)]
        for number, domain in enumerate(self.domains, 1):
            errors = domain.compare(codec)
            gates.append(
                evaluate_error_gate("acuity", f"domain {number}", "MSE", errors, limits.loss)
            )
        readback_errors, drift = self.memories.compare(codec)
        gates += self._evaluate_readback_gates(readback_errors)
        bank, sources = self._build_bank()
        cues = cue_search.generate_calibrated_cues(
            bank, sources, lineage.base_codec, self.cue_count
        )
        before = bank.search(lineage.base_codec, cues)
        after = bank.search(codec, cues)
        source_count = len(set(bank.positions[cues.true_indices, 0]))
        gates.append(
            evaluate_retrieval_gate(before.is_found, after.is_found, source_count, limits.retrieval)
        )
        metrics = {
            "drift_mse": compute_optional_mean(drift),
            "encoder_drift": lineage.measure_encoder_drift(codec, self.pictures.sources),
            "margin_before": compute_optional_mean(before.margins),
            "margin_after": compute_optional_mean(after.margins),
            "bank_pictures": len(bank.memory_windows),
            "hidden_share": cues.hidden_fraction,
        }
        readbacks = lineage.decode_windows(bank.memory_windows)

        def build_preview(cue_index: int) -> CuePreview:
            indices = np.array([cues.true_indices[cue_index], after.best_indices[cue_index]])
            true_name, best_name = (
                bank.memory_windows[window_index].name
                for window_index in bank.positions[indices, 0]
            )
            outcome = CueOutcome(
                true_name,
                best_name,
                bool(after.is_found[cue_index]),
                float(after.margins[cue_index]),
            )
            return CuePreview(
                outcome, np.stack([cues.pixels[cue_index], *bank.extract_crops(readbacks, indices)])
            )

        first_cues, failed_cues = (
            [build_preview(cue_index) for cue_index in cue_indices[:PREVIEW_COUNT]]
            for cue_indices in (np.arange(len(after.is_found)), np.flatnonzero(~after.is_found))
        )
        return EvaluationResult(gates, metrics, first_cues, failed_cues)

    def _evaluate_readback_gates(self, readback_errors: PairedErrors) -> list[Gate]:
        """Return a gate for all windows and, if they span several generations, one for each.

        A generation with fewer than `MIN_PICTURE_COUNT` windows has no gate of its own.
        """
        codec_names = np.array(
            [window.encoding_codec_name for window in self.memories.memory_windows]
        )
        errors_by_subject = {"memories": readback_errors}
        for codec_name in self.memories.lineage.encoding_codecs:
            if MIN_PICTURE_COUNT <= (mask := codec_names == codec_name).sum() < len(codec_names):
                errors = PairedErrors(readback_errors.before[mask], readback_errors.after[mask])
                errors_by_subject[f"memories by {codec_name}"] = errors
        measure = "MSE" if self.memories.has_originals else "drift"
        return [
            evaluate_error_gate("readback", subject, measure, errors, self.limits.loss)
            for subject, errors in errors_by_subject.items()
        ]

    def _build_bank(self) -> tuple[cue_search.PerceptBank, list[Pixels]]:
        """Return the percept bank, and the reference pixels of its first, held-out, windows."""
        lineage = self.memories.lineage
        held_out = self.memories.memory_windows
        count = min(len(held_out), cue_search.MAX_BANK_PICTURE_COUNT)
        # Even spacing samples every generation.
        sample = [held_out[index * len(held_out) // count] for index in range(count)]
        selected = [*sample, *self.distractors][: cue_search.MAX_BANK_PICTURE_COUNT]
        windows = [window.crop_centre(cue_search.BANK_WINDOW_SIZE) for window in selected]
        return cue_search.PerceptBank(windows), MemorySplit(lineage, windows[:count]).references
