"""The stages of a `continue` run: pilot runs, training, adapter fitting and evaluation."""

import logging
import resource
import sys
from dataclasses import asdict, dataclass, replace
from time import process_time

import numpy as np
import torch

from cliste_cli.codec.network import Codec
from cliste_cli.codec.training import CROP_SIZE, CodecTrainer, TrainingSchedule
from cliste_cli.continual import selection
from cliste_cli.continual.adapters import fit_cue_adapter, fit_decoder_adapter
from cliste_cli.continual.evaluation import EvaluationResult, HeldOutEvaluation
from cliste_cli.continual.gates import combine_verdicts
from cliste_cli.continual.methods import (
    ContinualMethod,
    MethodConfig,
    count_parameters,
    create_trainer,
)
from cliste_cli.continual.report import ContinualReport, CurvePoint, Limits, PilotResult
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.storage.header import Attributes
from cliste_cli.jobs.training.datasets import TrainingData
from cliste_cli.jobs.training.loop import TrainingLoop
from cliste_cli.picture import Pixels

FLOAT32_BYTES = torch.float32.itemsize
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ContinualSettings:
    """The training and evaluation settings of a run."""

    method_config: MethodConfig
    should_run_pilots: bool  # whether pilot runs select a multiple of `method_config.weight`
    schedule: TrainingSchedule
    cue_count: int
    limits: Limits
    should_save_previews: bool  # whether to keep preview crops for a study store
    should_require_gain: bool  # whether the base codec is kept unless `has_min_gain` holds


@dataclass(frozen=True)
class TrainingResult:
    """A trained codec, with the record of its training."""

    codec: Codec
    method_config: MethodConfig  # with the replay weight that was used
    pilots: list[PilotResult]
    checkpoint_metadata: Attributes  # "curves", "psnr" and "seconds" of CPU time
    # (stages, crops, y, x, 3): the references, then each measurement. It has no crops unless
    # `should_save_previews` is set.
    previews: Pixels


def run_training(
    loop: TrainingLoop, training_data: TrainingData, settings: ContinualSettings
) -> TrainingResult:
    """Train on `training_data` in `loop`, as `settings` specify, and return the final codec.

    The last step is checkpointed, so a run that is resumed after it repeats no training step.
    """
    method_config, pilots = (
        _run_pilots(loop, training_data, settings)
        if settings.should_run_pilots
        else (settings.method_config, [])
    )
    trainer = _create_trainer(loop, training_data, method_config, settings.schedule)
    development = training_data.development
    measurement_steps = selection.list_measurement_steps(settings.schedule.steps)
    codec = trainer.codec
    references = (
        development.render_previews(None)
        if settings.should_save_previews
        else selection.crop_centres([])
    )
    previews = torch.from_numpy(np.repeat(references[None], 1 + len(measurement_steps), axis=0))
    metadata: Attributes = {"curves": [], "seconds": 0.0}

    def measure_if_due(step: int) -> None:
        if step in measurement_steps and loop.process_group.is_main_process:
            metadata["curves"].append({"step": step, **asdict(development.measure(codec))})
            if settings.should_save_previews:
                stage = 1 + measurement_steps.index(step)
                previews[stage] = torch.from_numpy(development.render_previews(codec))

    measure_if_due(0)
    start_time = process_time()
    for completed_steps in loop.train("endpoint", trainer, metadata, {"progress": previews}):
        metadata["seconds"] += process_time() - start_time
        measure_if_due(completed_steps)
        start_time = process_time()
    if settings.should_require_gain and not development.has_min_gain(codec):
        log.warning(
            "no clear gain: expected the error of each development picture to fall by %g%%, "
            "so the weights are unchanged; give more pictures",
            selection.MIN_GAIN_PERCENT,
        )
        codec = training_data.lineage.base_codec
    elif method_config.method is ContinualMethod.compatible and loop.process_group.is_main_process:
        for generation in track_progress(
            training_data.generations, len(training_data.generations), "adapter"
        ):
            fit_decoder_adapter(codec, generation, settings.schedule)
            if not method_config.freeze_encoder:
                fit_cue_adapter(codec, generation, training_data.crop_sampler, settings.schedule)
    return TrainingResult(codec, method_config, pilots, metadata, previews.numpy())


def _create_trainer(
    loop: TrainingLoop,
    training_data: TrainingData,
    method_config: MethodConfig,
    schedule: TrainingSchedule,
) -> CodecTrainer:
    return create_trainer(
        method_config,
        training_data.lineage,
        training_data.generations,
        training_data.crop_sampler,
        schedule,
        loop.process_group,
    )


def _run_pilots(
    loop: TrainingLoop, training_data: TrainingData, settings: ContinualSettings
) -> tuple[MethodConfig, list[PilotResult]]:
    """Train briefly with each replay weight, and return the best configuration and all results."""
    schedule = replace(
        settings.schedule, steps=min(settings.schedule.steps, selection.MAX_PILOT_STEP_COUNT)
    )
    metrics_by_weight = {}
    for factor in selection.PILOT_WEIGHT_FACTORS:
        config = replace(settings.method_config, weight=settings.method_config.weight * factor)
        trainer = _create_trainer(loop, training_data, config, schedule)
        for _ in loop.train(f"pilot-{factor}", trainer, {}):
            pass
        metrics_by_weight[config.weight] = training_data.development.measure(trainer.codec)
    best_weight = loop.process_group.broadcast_scalar(
        selection.choose_replay_weight(metrics_by_weight, settings.limits.loss)
    )
    log.info("the pilot runs selected --replay-weight %g", best_weight)
    pilots = [
        PilotResult(weight=weight, **vars(metrics)) for weight, metrics in metrics_by_weight.items()
    ]
    return replace(settings.method_config, weight=best_weight), pilots


def evaluate_training_result(
    training_result: TrainingResult, training_data: TrainingData, settings: ContinualSettings
) -> tuple[ContinualReport, EvaluationResult]:
    """Test `training_result` on the held-out splits of `training_data`, as `settings` specify.

    Returns the report, and the evaluation that it summarises, which also has the cue previews.
    """
    pictures = training_data.held_out_pictures
    memories = training_data.held_out_memories
    distractors = [
        window for generation in training_data.generations for window in generation.memory_windows
    ]
    evaluation = HeldOutEvaluation(
        pictures, training_data.domains, memories, distractors, settings.cue_count, settings.limits
    )
    result = evaluation.evaluate_codec(training_result.codec)
    report = ContinualReport(
        verdict=combine_verdicts(result.gates),
        gates=result.gates,
        figures=result.metrics,
        cohorts=[(split, len(names)) for split, names in training_data.names_by_split.items()],
        replay_weight=training_result.method_config.weight,
        pilots=training_result.pilots,
        retention="MSE" if memories.has_originals else "drift",
        curves=[CurvePoint(**point) for point in training_result.checkpoint_metadata["curves"]],
        costs=_measure_costs(training_result, training_data, settings.schedule),
    )
    return report, result


def _measure_costs(
    result: TrainingResult, training_data: TrainingData, schedule: TrainingSchedule
) -> Attributes:
    """Return the codec's sizes, the pixels trained on, and the CPU time and RAM used."""
    codec = result.codec
    steps = schedule.steps
    batch = schedule.batch
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, else KiB
    max_adapter_parameters, max_cue_adapter_parameters = (
        max(map(count_parameters, adapters.values()), default=0)
        for adapters in (codec.adapters, codec.cue_adapters)
    )
    return {
        "codec_bytes": sum(tensor.nbytes for tensor in codec.state_dict().values()),
        "decoder_bytes": FLOAT32_BYTES * count_parameters(codec.decoder),
        "adapter_bytes": FLOAT32_BYTES * max_adapter_parameters,
        "cue_adapter_bytes": FLOAT32_BYTES * max_cue_adapter_parameters,
        "pixels_seen": steps * batch * CROP_SIZE**2,
        "pixels_replayed": steps * result.method_config.count_replay_crops(batch) * CROP_SIZE**2,
        "ms_per_update": 1000 * result.checkpoint_metadata["seconds"] / steps,
        "peak_memory_bytes": peak_rss if sys.platform == "darwin" else 1024 * peak_rss,
        "ms_per_megapixel": training_data.lineage.measure_cpu_time(
            codec, training_data.development.pictures.sources
        ),
    }
