"""The retrieval gate's calibrated cues, and the cue adapter."""

from copy import deepcopy

import numpy as np
import pytest
import skimage.data

from cliste_cli.codec.crops import CropSampler
from cliste_cli.codec.network import CodecArchitecture
from cliste_cli.codec.training import CROP_SIZE, TrainingSchedule, initialise_codec
from cliste_cli.continual.adapters import fit_cue_adapter
from cliste_cli.continual.cue_search import PerceptBank, generate_calibrated_cues
from cliste_cli.continual.generation import CodecGeneration
from cliste_cli.continual.measurement import CodecLineage, encode_to_grids
from cliste_cli.continual.windows import MemoryWindow

PHOTO = skimage.data.astronaut()[:200, 150:300]
BLANK = np.full((96, 96, 3), 255, np.uint8)
PAGE = np.repeat(skimage.data.page()[..., None], 3, axis=2)
CROP_SAMPLER = CropSampler([skimage.data.coffee()], 1, CROP_SIZE, 0)


@pytest.fixture(scope="module")
def codec():
    return initialise_codec(CodecArchitecture(24, 1, 32, 1), CROP_SAMPLER, 0)


def build_bank(codec, pictures):
    """Return a bank of `pictures` encoded by `codec`, under the codec name "old"."""
    encoded = zip(pictures, encode_to_grids(codec, pictures), strict=True)
    return PerceptBank(
        [MemoryWindow("", *pixels.shape[:2], grid, "old", None) for pixels, grid in encoded]
    )


@pytest.mark.parametrize(
    "pictures", [[PHOTO], [PAGE], [BLANK, PHOTO[:9, :9], PAGE, PAGE, PHOTO]], ids=len
)
def test_base_codec_recall_is_calibrated_to_about_80_percent(codec, pictures):
    bank = build_bank(codec, pictures)
    cues = generate_calibrated_cues(bank, pictures, codec, 600)
    assert len(cues.true_indices) == 600
    assert 0.7 < bank.search(codec, cues).is_found.mean() < 0.9


@pytest.mark.parametrize("pictures", [[], [BLANK], [PHOTO[:9, :9]], [PHOTO, PHOTO]], ids=len)
def test_bank_without_distinctive_positions_gives_no_cues(codec, pictures):
    bank = build_bank(codec, pictures)
    assert not len(bank.search(codec, generate_calibrated_cues(bank, pictures, codec, 50)).is_found)


def test_cue_adapter_restores_recall_after_encoder_drift(codec):
    bank = build_bank(codec, [PHOTO])
    drifted_codec = deepcopy(codec)
    drifted_codec.encoder.head.bias.data += 0.6
    cues = generate_calibrated_cues(bank, [PHOTO], codec, 600)
    base_recall = bank.search(codec, cues).is_found.mean()
    drifted_recall = bank.search(drifted_codec, cues).is_found.mean()
    generation = CodecGeneration(CodecLineage(codec, {"old": codec}, None), bank.memory_windows)
    fit_cue_adapter(drifted_codec, generation, CROP_SAMPLER, TrainingSchedule(150))
    assert drifted_recall < base_recall - 0.03
    assert bank.search(drifted_codec, cues).is_found.mean() == pytest.approx(base_recall, abs=0.01)
