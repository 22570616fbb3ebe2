"""The `continue` job: train a codec further on new pictures, and test it against a memory."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from cliste_cli import ranges
from cliste_cli.continual.report import ContinualReport, GateVerdict, Limits
from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.library.downscaling import choose_downscale_factor
from cliste_cli.formats.library.reading import read_downscaled_picture
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.digests import compute_digest
from cliste_cli.formats.storage.output import OutputSpec, publish_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.storage.store import open_store
from cliste_cli.formats.stores.codec_store import open_codec, write_codec
from cliste_cli.formats.stores.memory.reader import MemoryReader
from cliste_cli.formats.stores.study_store import (
    ContinuedCodecHeader,
    StudyHeader,
    write_example_crops,
    write_splits,
)
from cliste_cli.jobs.results import JobResult
lazy from cliste_cli.codec.distributed import init_process_group
lazy from cliste_cli.codec.training import TrainingSchedule
lazy from cliste_cli.continual.methods import ContinualMethod, MethodConfig, choose_steps_and_rate
lazy from cliste_cli.continual.selection import MAX_SMALL_DATASET_SIZE
lazy from cliste_cli.jobs.training.continual_run import (
    ContinualSettings,
    evaluate_training_result,
    run_training,
)
lazy from cliste_cli.jobs.training.datasets import ContinueInputs, load_training_data
lazy from cliste_cli.jobs.training.loop import (
    anonymise_job_spec,
    anonymise_skipped_files,
    create_training_loop,
    stage_main_process_store,
    write_psnr_curve,
)

DEFAULT_LIMITS = Limits()
ADVICE_BY_FAILURE = {  # the name of a failed gate, or the overall verdict → a remedy
    "acuity": "try more pictures or a lower --rate",
    "readback": "--method compatible with a higher --replay-weight reduces the readback error",
    "retrieval": "--method compatible or --freeze-encoder preserves retrieval",
    "inconclusive": "a verdict needs about 25 new pictures, 25 stored pictures and 2,000 cues",
}
log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ContinuedTrainingResult(JobResult):
    """The trained codec's store, with the report of its evaluation."""

    report: ContinualReport

    @property
    def passed(self) -> bool:
        """Return whether every gate passed. An inconclusive gate counts as not passed."""
        return self.report.verdict is GateVerdict.passed


def continue_training(
    pictures: PictureInput,
    memory: AnyPath,
    out: AnyPath,
    *,
    codec: AnyPath | None = None,
    method: Literal["ordinary", "replay", "compatible"] = "compatible",
    replay_weight: Annotated[float | Literal["auto"] | None, ranges.NON_NEGATIVE] = None,
    freeze_encoder: bool = False,
    steps: Annotated[int | None, ranges.POSITIVE] = None,
    batch: Annotated[int, ranges.POSITIVE] = 16,
    rate: Annotated[float | None, ranges.LEARNING_RATE] = None,
    originals: PictureInput | None = None,
    domains: Mapping[str, PictureInput] = {},
    cues: Annotated[int, ranges.NON_NEGATIVE] = 10_000,
    limits: Limits = DEFAULT_LIMITS,
    study: AnyPath | None = None,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
    device: str = "auto",
) -> ContinuedTrainingResult | None:
    """Train a codec further on `pictures`, test it against `memory`, and write it to `out`.

    Returns the codec's store and its report. Under torchrun, all processes but the main one return
    None.

    Args:
        codec: The codec to start from; by default the memory's newest.
        method: How the memory's percepts are kept readable.
        replay_weight: The weight of the replay loss, 1 by default. "auto" selects it by pilot runs.
        freeze_encoder: Whether to train only the decoder. A packed memory implies it.
        steps: The number of training steps; by default it depends on the number of `pictures`.
            With that default and at most 20 pictures, a run without a clear gain keeps `codec`.
        batch: New crops per step.
        rate: The peak learning rate; by default it depends on the number of `pictures`.
        originals: The memory's original files, against which the readback error is measured.
        domains: Other sets of pictures, by name, whose error may rise by at most `limits.loss`.
        cues: The number of cues in the retrieval gate.
        limits: The gates' thresholds.
        study: A second store to write, with example crops and picture names, which `out` omits.
    """
    if method == "ordinary" and replay_weight is not None:
        raise InputError(
            f"--replay-weight {replay_weight}: requires --method replay or compatible, got ordinary"
        )
    if study and _is_nested(Path(study).resolve(), Path(out).resolve()):
        raise InputError(
            f"--study {study}: must not equal, contain or be inside the output {out}; "
            "choose another path"
        )
    default_weight = 0 if method == "ordinary" else 1
    weight = replay_weight if isinstance(replay_weight, int | float) else default_weight
    method_config = MethodConfig(ContinualMethod(method), float(weight), freeze_encoder)
    new_sources = reading.open_sources(pictures, should_rename_conflicts=True)
    default_steps, default_rate = choose_steps_and_rate(len(new_sources))
    schedule = TrainingSchedule(
        steps or default_steps, seed, batch, default_rate if rate is None else rate
    )
    settings = ContinualSettings(
        method_config,
        should_run_pilots=replay_weight == "auto",
        schedule=schedule,
        cue_count=cues,
        limits=limits,
        should_save_previews=bool(study),
        should_require_gain=steps is None and len(new_sources) <= MAX_SMALL_DATASET_SIZE,
    )
    original_sources = (
        None if originals is None else reading.open_sources(originals, should_rename_conflicts=True)
    )
    domain_sources = [
        reading.open_sources(domain, should_rename_conflicts=True) for domain in domains.values()
    ]
    with MemoryReader(Path(memory)) as reader, init_process_group(device) as process_group:
        base_codec = open_codec(codec) if codec else reader.newest_codec
        if codec:
            # Raises InputError unless the codec descends from all of the memory's encoding codecs.
            reader.select_decoding_codecs(base_codec)
        if (library := reader.store.header.library) and not library.full_size:
            for sources in (new_sources, *domain_sources):  # downscale them as `sync` would
                sources.decode_options = replace(
                    sources.decode_options, downscale_rule=choose_downscale_factor
                )
                sources.read_file = read_downscaled_picture
        inputs = ContinueInputs(new_sources, reader, base_codec, original_sources, domain_sources)
        if reader.latest_binding and reader.latest_binding.stored_packing:
            log.info("the memory is packed, so the encoder is frozen and only the decoder trains")
            settings = replace(settings, method_config=replace(method_config, freeze_encoder=True))
        job_spec = _build_job_spec(inputs, settings)
        output = OutputSpec(Path(out), anonymise_job_spec(job_spec), overwrite, reading.skip_bad)
        study_output = replace(output, path=Path(study), job_spec=job_spec) if study else None
        with (
            stage_main_process_store(process_group, output) as codec_staging,
            stage_main_process_store(process_group, study_output) as study_staging,
        ):
            if loop := create_training_loop(process_group, codec_staging or study_staging):
                training_data = load_training_data(inputs, seed, str(process_group.device))
                result = run_training(loop, training_data, settings)
            if staging_area := codec_staging or study_staging:
                codec_spec = write_codec(
                    _clear_staging_area(staging_area),
                    result.codec,
                    [*base_codec.ancestors, base_codec.name],
                )
                log.info(
                    "trained on %s for %d steps, on %s",
                    format_count(len(training_data.names_by_split["training pictures"])),
                    schedule.steps,
                    process_group.device,
                )
                report, evaluation = evaluate_training_result(result, training_data, settings)
            if study_output and study_staging:
                study_directory = _clear_staging_area(study_staging)
                write_psnr_curve(study_directory, result.checkpoint_metadata, schedule.steps)
                write_splits(study_directory, training_data.names_by_split)
                layout = write_example_crops(
                    study_directory,
                    result.previews,
                    training_data.development.preview_picture_count,
                    evaluation.first_cues,
                    evaluation.failed_cues,
                )
                fields = vars(_restore_domain_names(report, domains)) | vars(layout)
                study_header = StudyHeader(
                    **fields, codec=codec_spec.codec, skipped=inputs.collect_skipped_files()
                )
                publish_store(study_output, study_staging, study_header)
            if codec_staging:
                write_psnr_curve(codec_staging.path, result.checkpoint_metadata, schedule.steps)
                fields = vars(report) | vars(codec_spec)
                codec_header = ContinuedCodecHeader(
                    **fields, skipped=anonymise_skipped_files(inputs.collect_skipped_files())
                )
                publish_store(output, codec_staging, codec_header)
    if not process_group.is_main_process:
        return None
    stored_report = open_store(output.path).parse_attributes(ContinualReport)
    report = _restore_domain_names(stored_report, domains)
    _log_summary(report)
    return ContinuedTrainingResult(output.path, inputs.collect_skipped_files(), report=report)


def _is_nested(first_path: Path, second_path: Path) -> bool:
    """Return whether the two paths are equal, or one contains the other."""
    return first_path.is_relative_to(second_path) or second_path.is_relative_to(first_path)


def _build_job_spec(inputs: ContinueInputs, settings: ContinualSettings) -> JobSpec:
    """Return the job's spec, with a resume key that ignores the evaluation's settings.

    Jobs that differ only in their evaluation therefore resume from the same checkpoints.
    """
    training_options = {
        **asdict(settings.method_config),
        "pilots": settings.should_run_pilots,
        **asdict(settings.schedule),
    }
    training_spec = JobSpec.from_inputs("continue", training_options, inputs.get_inputs_by_role())
    pilot_limit = settings.limits.loss if settings.should_run_pilots else None
    resume_key = compute_digest(
        [training_spec.identity, settings.should_save_previews, pilot_limit]
    )
    options = {**training_options, "cues": settings.cue_count, "limits": asdict(settings.limits)}
    options["cautious"] = settings.should_require_gain
    domains = {f"domain {number}": sources for number, sources in enumerate(inputs.domains, 1)}
    return replace(
        JobSpec.from_inputs("continue", options, {**inputs.get_inputs_by_role(), **domains}),
        resume_key=resume_key,
    )


def _clear_staging_area(staging_area: StagingArea) -> Path:
    """Empty the staging directory, and return its path."""
    staging_area.clear()
    return staging_area.path


def _restore_domain_names(
    report: ContinualReport, domains: Mapping[str, object]
) -> ContinualReport:
    """Return `report` with the keys of `domains` in place of the anonymous "domain N" labels."""
    names = {f"domain {number}": name for number, name in enumerate(domains, 1)}
    return replace(
        report, gates=[replace(gate, of=names.get(gate.of, gate.of)) for gate in report.gates]
    )


def _log_summary(report: ContinualReport) -> None:
    """Log each gate of `report`, then the verdict with advice for each failure."""
    for gate in report.gates:
        level = logging.INFO if gate.verdict is GateVerdict.passed else logging.WARNING
        log.log(level, "%s", gate.describe())
    failed_gates = {gate.gate for gate in report.gates if gate.verdict is GateVerdict.failed}
    advice = [
        remedy
        for failure, remedy in ADVICE_BY_FAILURE.items()
        if failure in failed_gates or failure == report.verdict
    ]
    log.info("verdict: %s", "; ".join([report.verdict, *advice]))
