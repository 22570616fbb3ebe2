"""Generate training samples for the event detector's network: input features and target maps.

Usage: python examples/events/make_dataset.py DATA DATASET [--clips N] [--seed S]

Each clip is rendered over the photographs in DATA/train and DATA/flowers, compressed with H.264,
and passed to a `BackgroundModel`. This generator shares no code with the benchmark's scenes.
"""

import argparse
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

import av
import cv2
import nuisances
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image
from sprites import FloatImage, Similarity, SpriteObject, sample_crop, sample_log_uniform

from cliste_cli.picture import Pixels
from cliste_cli.video.events.background import (
    AVERAGE_TIME_CONSTANTS,
    FEATURE_COUNT,
    BackgroundModel,
    BackgroundReset,
)
from cliste_cli.video.planes import resize_plane

INPUT_SHAPE = 128, 176
TARGET_SHAPE = 64, 88
CLIP_SECONDS = 6.0
MAX_FRAME_COUNT = 32
SAMPLES_PER_CLIP = 8
# Features and targets are multiplied by these, and stored as bytes.
FEATURE_SCALE = 80
TARGET_SCALE = 40
NUISANCE_PROBABILITIES = {
    nuisances.make_cloud_effect: 0.12,
    nuisances.make_lamp_effect: 0.15,
    nuisances.make_exposure_effect: 0.15,
    nuisances.make_flicker_effect: 0.07,
    nuisances.make_defocus_effect: 0.04,
    nuisances.make_infrared_effect: 0.2,
    nuisances.make_rain_effect: 0.04,
    nuisances.make_shake_effect: 0.17,
}
FOLIAGE_PROBABILITY = 0.35
TIMESTAMP_PROBABILITY = 0.25
NOISE_MARGIN = 64  # pixels; each frame takes the clip's sensor noise at a random offset below this
# An object's displacement is its mean distance from its positions in the slow average, in input
# pixels. Between the negative and the positive limit, the object is excluded from the loss.
MAX_DISPLACEMENT = 4.0  # caps each distance; an object that was absent counts as this far away
MIN_POSITIVE_DISPLACEMENT = 0.8
MAX_NEGATIVE_DISPLACEMENT = 0.25
MOTION_WINDOW_SECONDS = 0.25  # an object is labelled as moving if it has moved within this time
# The four target maps are the object label, the motion label, and the loss weight of each.
SAMPLE_DTYPE = np.dtype(
    [("features", "i1", (*INPUT_SHAPE, FEATURE_COUNT)), ("targets", "u1", (4, *TARGET_SHAPE))]
)


def _compute_distance(first: list[Similarity] | None, second: list[Similarity] | None) -> float:
    """Return the pixels between two positions of an object's body, or infinity if one is None."""
    return abs(first[0][1] - second[0][1]) if first and second else math.inf


class DetectorTrainingClip:
    """A random fixed-camera clip over one of `photographs`, with objects and nuisances."""

    def __init__(self, rng: np.random.Generator, photographs: Sequence[Pixels]) -> None:
        self.rng = rng
        self.pixel_scale = float(rng.choice([1, 1, 1.25, 1.5, 2]))  # rendered pixels per input's
        self.frame_rate = int(rng.choice([2, 3, 4, 5, 5, 8, 10]))
        frame_count = int(min(CLIP_SECONDS * self.frame_rate, MAX_FRAME_COUNT))
        self.frame_times = np.arange(frame_count) / self.frame_rate
        duration = self.frame_times[-1]
        height, width = (round(side * self.pixel_scale) for side in INPUT_SHAPE)
        self.onset = rng.uniform(0.15, 0.7) * duration
        context = nuisances.NuisanceContext(rng, width, height, self.pixel_scale, self.onset)
        self.background = sample_crop(rng, photographs, width, height)
        if rng.random() < 0.25:  # low contrast
            mean_colour = self.background.mean((0, 1))
            self.background += rng.uniform(0.2, 0.7) * (mean_colour - self.background)
        self.objects = [
            SpriteObject(rng, photographs, self.background, self.pixel_scale, duration, self.onset)
            for _ in range(rng.choice([0, 1, 2, 3, 4, 6]))
        ]
        has_foliage = rng.random() < FOLIAGE_PROBABILITY
        self.foliage_effect = nuisances.make_foliage_effect(context) if has_foliage else None
        self.effects = [
            make_effect(context)
            for make_effect, probability in NUISANCE_PROBABILITIES.items()
            if rng.random() < probability
        ]
        has_timestamp = rng.random() < TIMESTAMP_PROBABILITY
        self.timestamp_effect = nuisances.make_timestamp_effect(context) if has_timestamp else None
        saturation = rng.choice([0, 0.4, 1, 1, 1, 1, 1])
        gain = sample_log_uniform(rng, 0.25, 1) if rng.random() < 0.25 else 1
        self.colour_matrix = gain * (saturation * np.eye(3) + (1 - saturation) / 3)
        noise_shape = height + NOISE_MARGIN, width + NOISE_MARGIN
        noise = rng.standard_normal((*noise_shape, rng.choice([1, 3])), np.float32)
        noise_sigma = sample_log_uniform(rng, 0.4, 6 * self.pixel_scale)
        self.sensor_noise = np.broadcast_to(noise, (*noise_shape, 3)) * noise_sigma

    def sample_frame_indices(self) -> set[int]:
        """Return SAMPLES_PER_CLIP frame indices, favouring frames just after a sudden change."""
        appearance_times = (sprite_object.appearance_time for sprite_object in self.objects)
        change_times = [self.onset, *(time for time in appearance_times if time > 0)]
        follows_change = [
            (self.frame_times >= time) & (self.frame_times < time + 0.8) for time in change_times
        ]
        weights = 1 + 1.5 * np.sum(follows_change, axis=0)
        weights[0] = 0
        return {*self.rng.choice(len(weights), SAMPLES_PER_CLIP, False, weights / weights.sum())}

    def render_frame(self, index: int, targets: FloatImage | None) -> Pixels:
        """Return frame `index`, and label its objects in `targets` (4, *TARGET_SHAPE) if given."""
        time = float(self.frame_times[index])
        if self.foliage_effect:
            picture = self.foliage_effect(self.background, time)
        else:
            picture = self.background.copy()
        for sprite_object in self.objects:
            coverage = None if targets is None else np.zeros(picture.shape[:2], np.float32)
            sprite_object.draw(picture, time, coverage)
            if targets is not None and coverage is not None and coverage.any():
                coverage = resize_plane(coverage, TARGET_SHAPE)
                self._label_object(targets, sprite_object, coverage, index)
        for apply_effect in self.effects:
            picture = apply_effect(picture, time)
        top, left = self.rng.integers(NOISE_MARGIN, size=2)
        picture = cv2.transform(picture, self.colour_matrix)
        height, width = picture.shape[:2]
        picture = picture + self.sensor_noise[top : top + height, left : left + width]
        if self.timestamp_effect:
            picture = self.timestamp_effect(picture, time)
        return np.asarray(cv2.addWeighted(picture, 1, picture, 0, 0, dtype=cv2.CV_8U), np.uint8)

    def iter_samples(self) -> Iterator[tuple[FloatImage, FloatImage]]:
        """Yield the features and targets of each sampled frame, scaled for SAMPLE_DTYPE.

        Stops early if the background model resets.
        """
        empty_targets = np.zeros((4, *TARGET_SHAPE), np.float32)
        empty_targets[2] = 1
        targets_by_index = {index: empty_targets.copy() for index in self.sample_frame_indices()}
        rendered_frames = (
            self.render_frame(index, targets_by_index.get(index))
            for index in range(max(targets_by_index) + 1)
        )
        frames = (resize_plane(frame, INPUT_SHAPE) for frame in self._compress(rendered_frames))
        background_model = BackgroundModel(next(frames), 0, np.ones(INPUT_SHAPE, bool))
        for index, frame in enumerate(frames, 1):
            result = background_model.update(frame, self.frame_times[index])
            if isinstance(result, BackgroundReset):
                return
            if index in targets_by_index:
                features = np.rint(FEATURE_SCALE * result.network_input.transpose(1, 2, 0))
                targets = np.rint(TARGET_SCALE * targets_by_index[index].clip(0))
                yield features.clip(-127, 127), targets

    def _compute_displacement(self, sprite_object: SpriteObject, index: int) -> float:
        """Return the object's mean distance at frame `index` from its earlier positions.

        The mean has the weights of the background model's slow average.
        """
        transforms = sprite_object.compute_transforms(self.frame_times[index])
        max_distance, displacement = MAX_DISPLACEMENT * self.pixel_scale, 0.0
        min_rate = 1 - math.exp(-1 / self.frame_rate / AVERAGE_TIME_CONSTANTS[0])
        for frame_count, earlier_time in enumerate(self.frame_times[:index], 1):
            distance = _compute_distance(transforms, sprite_object.compute_transforms(earlier_time))
            rate = max(min_rate, 1 / frame_count)
            displacement += rate * (min(distance, max_distance) / self.pixel_scale - displacement)
        return displacement

    def _label_object(
        self, targets: FloatImage, sprite_object: SpriteObject, coverage: FloatImage, index: int
    ) -> None:
        """Blend an object's labels and loss weights into `targets`, where `coverage` shows it."""
        object_labels, motion_labels, object_weights, motion_weights = targets
        if sprite_object.behaviour == "fidget":
            displacement, is_moving = MAX_DISPLACEMENT, True
        else:
            displacement = self._compute_displacement(sprite_object, index)
            time = self.frame_times[index]
            earlier_time = time - max(MOTION_WINDOW_SECONDS, 1 / self.frame_rate)
            transforms = map(sprite_object.compute_transforms, (time, earlier_time))
            is_moving = _compute_distance(*transforms) > 0
        is_new = displacement > MAX_NEGATIVE_DISPLACEMENT
        # An object too thin to fill a target pixel gets a stronger label than its coverage.
        label_strength = np.clip(2 * coverage, 0, 1) if coverage.max() < 0.9 else coverage
        object_labels += coverage * (is_new - object_labels) + (label_strength - coverage) * is_new
        motion_labels += (coverage > 0.1) * (is_moving - motion_labels)
        weight = np.clip(18 / math.sqrt(coverage.sum()), 1, 6)  # higher for small objects
        is_ambiguous = MAX_NEGATIVE_DISPLACEMENT < displacement < MIN_POSITIVE_DISPLACEMENT
        object_weights[cv2.dilate(coverage, np.ones((3, 3))) > 0.1] = 0 if is_ambiguous else weight
        motion_weights[coverage > 0.3] = weight * (displacement >= MIN_POSITIVE_DISPLACEMENT)

    def _compress(self, frames: Iterable[Pixels]) -> Iterator[Pixels]:
        """Yield `frames` after a round trip through H.264 at a random quality."""
        encoder = av.CodecContext.create("libx264", "w")
        encoder.height, encoder.width = self.background.shape[:2]
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = Fraction(1, self.frame_rate)
        encoder.framerate = Fraction(self.frame_rate)
        crf = self.rng.uniform(16, 26 + 5 * self.pixel_scale)
        keyframe_interval = self.rng.choice([1, 2, 9]) * self.frame_rate
        encoder.options = {"crf": f"{crf:.0f}", "g": str(keyframe_interval), "preset": "veryfast"}
        decoder = av.CodecContext.create("h264", "r")
        encoder.thread_count = decoder.thread_count = 1
        packets = []
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = index
            packets += encoder.encode(frame)
        reformatter = VideoReformatter()
        for packet in [*packets, *encoder.encode(), None]:
            for frame in decoder.decode(packet):
                yield np.asarray(reformatter.reformat(frame, format="rgb24").to_ndarray(), np.uint8)


def load_photographs(data_directory: Path) -> list[Pixels]:
    """Return the pictures under train/ and flowers/ in `data_directory`, sorted by path."""
    paths = (path for name in ("train", "flowers") for path in (data_directory / name).rglob("*"))
    picture_paths = sorted(path for path in paths if path.suffix in (".jpg", ".png", ".webp"))
    return [np.asarray(Image.open(path).convert("RGB")) for path in picture_paths]


def main() -> None:
    """Generate the clips, and append their samples to the dataset file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("dataset", type=Path, help="the file to which samples are appended")
    parser.add_argument("--clips", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    photographs = load_photographs(arguments.data)
    with arguments.dataset.open("ab") as dataset_file:
        for index in range(arguments.clips):
            clip = DetectorTrainingClip(np.random.default_rng([arguments.seed, index]), photographs)
            np.array(list(clip.iter_samples()), SAMPLE_DTYPE).tofile(dataset_file)


if __name__ == "__main__":
    main()
