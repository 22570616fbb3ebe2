"""Tests of `cliste synth room`."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image


def render_frames(run_cliste, output_directory, *flags):
    """Return six frames, rendered with `flags` into `output_directory`, as values from 0 to 1."""
    run_cliste("synth", "room", "--frames", 6, "-o", output_directory, *flags)
    return np.stack([Image.open(path) for path in sorted(Path(output_directory).iterdir())]) / 255


@pytest.mark.parametrize(
    ("scene", "expected_changed_frames"),
    [("still", []), ("object", [3]), ("moving", [1, 2, 3, 4, 5]), ("pan", [1, 2, 3, 4, 5])],
)
def test_frames_are_ground_truth_plus_default_noise(run_cliste, scene, expected_changed_frames):
    truth = render_frames(run_cliste, "truth", "--scene", scene, "--noise", 0)
    noisy = render_frames(run_cliste, "noisy", "--scene", scene)
    changed_frames = [i for i in range(1, 6) if (truth[i] != truth[i - 1]).any()]
    assert changed_frames == expected_changed_frames
    assert (noisy - truth).std() == pytest.approx(0.03, rel=0.03)


def test_mp4_output_has_requested_size_at_25_frames_per_second(run_cliste):
    run_cliste("synth", "room", "--frames", 3, "--size", 33, "-o", "room.mp4")
    with av.open("room.mp4") as container:
        frames = [(frame.time, frame.width) for frame in container.decode()]
    assert frames == [(0, 33), (0.04, 33), (0.08, 33)]
