"""The `train` job: train a new codec on a set of pictures."""

import logging
from pathlib import Path
from typing import Annotated

from cliste_cli import ranges
from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.media.input_types import AnyPath, PictureInput
from cliste_cli.formats.media.options import DEFAULT_PICTURE_OPTIONS, PictureOptions
from cliste_cli.formats.storage.header import Attributes
from cliste_cli.formats.storage.output import OutputSpec, publish_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.stores.codec_store import CodecHeader, write_codec
from cliste_cli.jobs.results import JobResult
lazy from cliste_cli.codec.distributed import init_process_group
lazy from cliste_cli.codec.network import CodecArchitecture
lazy from cliste_cli.codec.training import (
    CodecTrainer,
    ReconstructionObjective,
    TrainingSchedule,
    initialise_codec,
)
lazy from cliste_cli.jobs.training.loop import (
    anonymise_job_spec,
    anonymise_skipped_files,
    create_training_loop,
    load_crop_sampler,
    stage_main_process_store,
    write_psnr_curve,
)

log = logging.getLogger(__name__)


def train_codec(
    pictures: PictureInput,
    out: AnyPath,
    *,
    steps: Annotated[int, ranges.NON_NEGATIVE] = 20_000,
    batch: Annotated[int, ranges.POSITIVE] = 24,
    width: Annotated[int, ranges.NETWORK_WIDTH] = 128,
    blocks: Annotated[int, ranges.BLOCK_COUNT] = 4,
    seed: Annotated[int, ranges.NON_NEGATIVE] = 0,
    reading: PictureOptions = DEFAULT_PICTURE_OPTIONS,
    overwrite: bool = False,
    device: str = "auto",
) -> JobResult | None:
    """Train a codec from scratch on `pictures`, and write it to `out`.

    Returns the codec's store. Under torchrun, all processes but the main one return None.

    Args:
        steps: The number of training steps; 0 gives plain PCA.
        batch: Crops per step.
        width: The decoder's channel count. The encoder has three quarters as many channels.
        blocks: The decoder's block count. The encoder has half as many, rounded up.
    """
    sources = reading.open_sources(pictures, should_rename_conflicts=True)
    options = {"steps": steps, "batch": batch, "width": width, "blocks": blocks, "seed": seed}
    job_spec = anonymise_job_spec(JobSpec.from_inputs("train", options, {"pictures": sources}))
    output = OutputSpec(Path(out), job_spec, overwrite, reading.skip_bad)
    architecture = CodecArchitecture(width * 3 // 4, (blocks + 1) // 2, width, blocks)
    with (
        init_process_group(device) as process_group,
        stage_main_process_store(process_group, output) as staging_area,
    ):
        if loop := create_training_loop(process_group, staging_area):
            total_pixels = sum(source.area for source in sources.items)
            crop_sampler = load_crop_sampler(sources, sources.items, total_pixels, seed)
            skipped = sources.input_errors.raise_unless_skipped()
            codec = initialise_codec(architecture, crop_sampler, seed).to(process_group.device)
            schedule = TrainingSchedule(steps, seed, batch)
            trainer = CodecTrainer(
                ReconstructionObjective(codec, crop_sampler, schedule, process_group)
            )
            checkpoint_metadata: Attributes = {}
            for _ in loop.train("", trainer, checkpoint_metadata):
                pass
        if staging_area:
            staging_area.clear()
            write_psnr_curve(staging_area.path, checkpoint_metadata, steps)
            codec_spec = write_codec(staging_area.path, codec)
            header = CodecHeader(**vars(codec_spec), skipped=anonymise_skipped_files(skipped))
            publish_store(output, staging_area, header)
            log.info(
                "trained a codec on %s, on %s", format_count(len(sources)), process_group.device
            )
    if not process_group.is_main_process:
        return None
    return JobResult(output.path, sources.input_errors.messages)
