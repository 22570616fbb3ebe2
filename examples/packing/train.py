"""Train a codec further for rate and distortion, together with a new entropy model.

Writes codec.zarr and prior.zarr into the work directory. A repeated command resumes from there.
"""

import io
import shutil
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import torch
from objective import LossBalance, RateDistortionObjective
from PIL import Image
from screenshots import generate_screenshot
from tqdm import tqdm

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.network import LATENT_CHANNEL_COUNT
from cliste_cli.codec.training import CROP_SIZE, AdamOptimiser, TrainingSchedule
from cliste_cli.formats.media.fonts import TEXT_FONT_PATHS
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.formats.storage.output import OutputSpec, publish_store, stage_store
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.formats.stores.codec_store import CodecHeader, open_codec, write_codec
from cliste_cli.formats.stores.memory.packed_percepts import write_prior
from cliste_cli.formats.stores.tensors import iter_checkpointed_steps
from cliste_cli.picture import Pixels
from cliste_cli.synth.plain import generate_flat_picture, simulate_underexposure
from cliste_cli.synth.text import generate_text_page

PRIOR_STEP_COUNT = 500  # initial steps on the rate alone, so that the codec sees a trained prior
CODEC_WARM_UP_STEP_COUNT = 200  # after those steps, when Adam's moments for the codec start
LEARNING_RATE = 2e-3
EARLY_BALANCE = LossBalance(16, 2.5)
LATE_BALANCE = LossBalance(4, 0.2)  # restores the PSNR of the fixed-size percept
LATE_STEP_FRACTION = 0.4  # of the steps, at the end, which use LATE_BALANCE
HELD_OUT_STRIDES = {"clic": 7, "gb82": 8}  # every nth picture is reserved for model selection


def upscale_and_compress(pixels: Pixels, rng: np.random.Generator) -> Pixels:
    """Return a corner of `pixels`, enlarged to 384×384 and JPEG-compressed.

    The result is as smooth as a large photograph at full resolution.
    """
    side = int(rng.integers(100, 240))
    image = Image.fromarray(pixels[-side:, :side]).resize((384, 384), Image.Resampling.BICUBIC)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=int(rng.integers(70, 96)))
    return np.asarray(Image.open(buffer))


def build_crop_sampler(data_directory: Path) -> CropSampler:
    """Return a sampler of the training pictures in `data_directory`, plus synthetic ones."""

    def read_pictures(subdirectory: str) -> list[Pixels]:
        return [picture.pixels for picture in PictureSources([data_directory / subdirectory])]

    rng = np.random.default_rng(0)
    flickr = read_pictures("train/flickr")
    lossless = [
        pixels
        for name, stride in HELD_OUT_STRIDES.items()
        for index, pixels in enumerate(read_pictures(f"train/{name}"))
        if index % stride
    ]
    pictures = [
        *flickr,
        *read_pictures("flowers"),
        *lossless * 2,
        *(generate_screenshot(flickr, rng) for _ in range(90)),
        *(generate_text_page(256, TEXT_FONT_PATHS, rng) for _ in range(140)),
        *(generate_text_page(256, TEXT_FONT_PATHS, rng, background) for background in flickr[:50]),
        *(generate_flat_picture(256, rng) for _ in range(50)),
        *(simulate_underexposure(pixels, rng) for pixels in flickr[50:100]),
        *(upscale_and_compress(pixels, rng) for pixels in flickr[100:150]),
    ]
    return CropSampler(pictures, sum(pixels.size for pixels in pictures) // 3, CROP_SIZE, seed=0)


def train_model(
    model: RateDistortionObjective,
    crop_sampler: CropSampler,
    step_count: int,
    checkpoint_directory: Path,
) -> None:
    """Train `model` in place up to `step_count` steps, resuming from `checkpoint_directory`."""
    optimiser = AdamOptimiser(model)
    schedule = TrainingSchedule(step_count, rate=LEARNING_RATE)
    state = {**model.state_dict(), **optimiser.state}
    for step in tqdm(
        iter_checkpointed_steps(checkpoint_directory, step_count, lambda: state, {}), disable=None
    ):
        if step < PRIOR_STEP_COUNT:
            compute_loss = model.compute_prior_loss
            warm_up_factor = 1
        else:
            compute_loss = model.compute_joint_loss
            warm_up_factor = min(1, (step + 1 - PRIOR_STEP_COUNT) / CODEC_WARM_UP_STEP_COUNT)
        balance = LATE_BALANCE if step >= (1 - LATE_STEP_FRACTION) * step_count else EARLY_BALANCE
        compute_loss(crop_sampler, balance, np.random.default_rng([1, step])).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step(warm_up_factor * schedule.compute_learning_rate(step))


def main() -> None:
    """Train the model, and write the codec and the prior."""
    parser = ArgumentParser(description=__doc__)
    for name in ("data_directory", "base_codec", "work_directory"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=18400)
    arguments = parser.parse_args()
    work_directory = arguments.work_directory
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    base_codec = open_codec(arguments.base_codec)
    model = RateDistortionObjective(base_codec.load("cpu"))
    crop_sampler = build_crop_sampler(arguments.data_directory)
    train_model(model, crop_sampler, arguments.steps, work_directory / "checkpoints")

    job_spec = JobSpec.from_inputs("train", {"steps": arguments.steps}, {"start": base_codec})
    output = OutputSpec(work_directory / "codec.zarr", job_spec, overwrite=True)
    with stage_store(output) as staging_area:
        if staging_area:
            header = CodecHeader(**vars(write_codec(staging_area.path, model.codec)))
            publish_store(output, staging_area, header)
    patterns = model.prior.compute_rotation().T @ model.codec.basis[:LATENT_CHANNEL_COUNT]
    prior_path = work_directory / "prior.zarr"
    shutil.rmtree(prior_path, ignore_errors=True)  # an earlier run may have written it
    write_prior(prior_path, model.prior.to_fixed_point(), patterns.detach().numpy())


if __name__ == "__main__":
    main()
