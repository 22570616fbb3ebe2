"""The training loop of `train` and `continue`, with its checkpoints, progress bar and outputs.

Under torchrun, every process reads the inputs and trains, but only the main process writes.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from torch import Tensor

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.distributed import ProcessGroup
from cliste_cli.codec.training import CROP_SIZE, CodecTrainer
from cliste_cli.formats.batch.progress import track_progress
from cliste_cli.formats.batch.signals import defer_stop_signals
from cliste_cli.formats.media.sources import PictureSource, PictureSources
from cliste_cli.formats.storage.arrays import write_array
from cliste_cli.formats.storage.header import Attributes
from cliste_cli.formats.storage.output import OutputSpec, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.storage.staging import StagingArea
from cliste_cli.formats.stores.tensors import iter_checkpointed_steps

STEPS_PER_CURVE_POINT = 100  # steps averaged into each point of the PSNR curve
_STOP_SENTINEL = -1  # broadcast in place of a step index, to end the other processes' loops


@dataclass(frozen=True)
class TrainingLoop:
    """Runs training steps synchronously in all processes, with checkpoints in the main one."""

    process_group: ProcessGroup
    checkpoint_directory: Path | None  # None in all processes but the main one

    def train(
        self,
        checkpoint_name: str,
        trainer: CodecTrainer,
        checkpoint_metadata: Attributes,
        extra_tensors: Mapping[str, Tensor] = {},
    ) -> Iterator[int]:
        """Resume `trainer` from `checkpoint_name`, and yield the completed count after each step.

        `checkpoint_metadata` and `extra_tensors` are saved with the trainer's state, and restored
        in place. `checkpoint_metadata["psnr"]` receives the sums for `write_psnr_curve`.
        """
        step_count = trainer.schedule.steps
        checkpoint_metadata["psnr"] = [0.0] * -(-step_count // STEPS_PER_CURVE_POINT)
        if self.checkpoint_directory is None:
            steps = self._receive_steps()
        else:
            state = {**trainer.get_state(), **extra_tensors}
            steps = self._broadcast_steps(
                iter_checkpointed_steps(
                    self.checkpoint_directory / checkpoint_name,
                    step_count,
                    lambda: state,
                    checkpoint_metadata,
                )
            )
        for iteration, step in enumerate(track_progress(steps, step_count, "step")):
            if iteration == 0:  # the main process has now restored its checkpoint
                self.process_group.broadcast_tensors(trainer.get_state().values())
            checkpoint_metadata["psnr"][step // STEPS_PER_CURVE_POINT] += trainer.step(step)
            yield step + 1

    def _broadcast_steps(self, steps: Iterator[int]) -> Iterator[int]:
        """Yield each of `steps` in the main process, after sending it to the other processes."""
        try:
            for step in steps:
                yield int(self.process_group.broadcast_scalar(step))
        except KeyboardInterrupt:
            self.process_group.broadcast_scalar(_STOP_SENTINEL)
            raise
        self.process_group.broadcast_scalar(_STOP_SENTINEL)

    def _receive_steps(self) -> Iterator[int]:
        """Yield the step indices that the main process sends."""
        # Exiting during a step would prevent the main process from saving its checkpoint.
        with defer_stop_signals():
            while (step := int(self.process_group.broadcast_scalar(0))) != _STOP_SENTINEL:
                yield step


def stage_main_process_store(
    process_group: ProcessGroup, output: OutputSpec | None
) -> AbstractContextManager[StagingArea | None]:
    """Return `stage_store(output)` in the main process of `process_group`.

    In other processes, or if `output` is None, the returned context yields None.
    """
    return stage_store(output) if output and process_group.is_main_process else nullcontext()


def create_training_loop(
    process_group: ProcessGroup, staging_area: StagingArea | None
) -> TrainingLoop | None:
    """Return a loop in every process, or None if the main process has no `staging_area` to fill.

    Every process of `process_group` must call this. All but the main one then log only errors.
    """
    if not process_group.is_main_process:
        logging.getLogger("cliste_cli").setLevel(logging.ERROR)
    if not process_group.broadcast_scalar(bool(staging_area)):
        return None
    return TrainingLoop(process_group, staging_area.scratch_directory if staging_area else None)


def anonymise_job_spec(job_spec: JobSpec) -> JobSpec:
    """Return `job_spec` without its command-line arguments, which may name private pictures."""
    return replace(
        job_spec,
        command_line=f"cliste {job_spec.name}",
        options={**job_spec.options, "anonymous": True},
    )


def anonymise_skipped_files(skipped: Mapping[str, str]) -> dict[str, str]:
    """Return a numbered placeholder for each entry of `skipped`, so that a codec names no file."""
    return {f"file {number}": "could not be read" for number in range(1, len(skipped) + 1)}


def load_crop_sampler(
    sources: PictureSources, items: Sequence[PictureSource], total_pixels: int, seed: int
) -> CropSampler:
    """Read `items` of `sources`, and return a sampler of training crops from them.

    `total_pixels` is their summed area after any downscaling. `seed` selects the cached windows.
    """
    pictures = (
        picture.pixels
        for picture in track_progress(sources.read_pictures(items), len(items), "picture")
    )
    return CropSampler(pictures, total_pixels, CROP_SIZE, seed)


def write_psnr_curve(
    output_directory: Path, checkpoint_metadata: Attributes, step_count: int
) -> None:
    """Write the array `training_psnr`, the mean dB per hundred steps, into `output_directory`.

    `checkpoint_metadata` holds the sums that `TrainingLoop.train` made over `step_count` steps.
    """
    curve = np.divide(
        checkpoint_metadata["psnr"], np.bincount(np.arange(step_count) // STEPS_PER_CURVE_POINT)
    )
    write_array(output_directory / "training_psnr", curve.astype(np.float32), ("hundred_steps",))
