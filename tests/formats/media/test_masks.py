"""Tests of reading masks and of matching them to pictures."""

import numpy as np
import pytest
from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.sources import PictureSources

PIXELS = np.full((45, 67, 3), 99, np.uint8)
HOLE = np.zeros(PIXELS.shape[:2], bool)
HOLE[11:30, 21:50] = True


def read_mask(masks, picture_name="cat", other_names=()):
    """Return the mask that `picture_name` gets from `masks`, in a batch with `other_names`."""
    pictures = PictureSources(dict.fromkeys([picture_name, *other_names], PIXELS))
    return MaskSet(masks, pictures).read_mask(picture_name, HOLE.shape)


def make_unique_mask(index):
    """Return a mask that hides `index` + 1 pixels."""
    return np.arange(HOLE.size).reshape(HOLE.shape) <= index


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("255.png", HOLE * np.uint8(255)),
        ("1.png", HOLE * np.uint8(1)),
        ("bit.png", HOLE),
        ("rgb.png", np.dstack([HOLE * np.uint8(255)] * 3)),
        ("blurred.jpg", HOLE * np.uint8(255)),
        ("16-bit.png", HOLE * np.uint16(65535)),
        ("16-bit-1.png", HOLE * np.uint16(1)),
        ("float.tif", HOLE * np.float32(1)),
        ("soft.png", np.dstack([np.full_like(PIXELS, 255), HOLE * np.uint8(200) + 30])),
        ("layer.png", np.dstack([np.full_like(PIXELS, 255), HOLE * np.uint8(255)])),
    ],
)
def test_every_sample_format_gives_the_same_mask(tmp_path, name, values):
    Image.fromarray(values).save(tmp_path / name)
    assert (read_mask(tmp_path / name) == HOLE).all()
    assert (read_mask(values) == HOLE).all()


@pytest.mark.parametrize(
    ("values", "cause"),
    [(HOLE[:40], "67×40.*67×45"), (HOLE & False, "is empty"), (HOLE | True, "hides everything")],
)
def test_invalid_mask_is_rejected_with_the_cause(tmp_path, values, cause):
    Image.fromarray(values).save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize(
    ("mask_names", "expected_masks"),
    [
        (["cat.png", "dog.png"], {"dog.jpg": "dog.png", "bird.jpg": None}),
        (["1.png"], {"1.jpg": "1.png", "june/1.jpg": None}),
        (["1.png"], {"p/1.jpg": "1.png", "p/june/1.jpg": None}),
        (["1.png"], {"june/1.jpg": None, "july/1.jpg": None}),
        (["1.png"], {"june/1.jpg": None, "old/july/1.jpg": None}),
        (["1.png", "june/1.png"], {"p/1.jpg": "1.png", "p/june/1.jpg": "june/1.png"}),
        (["a.png"], {"a.png": "a.png", "a.jpg": None}),
        (["a.png"], {"a.tif": None, "a.jpg": None}),
        (["a.jpg.png", "a.tif.png"], {"a.tif": "a.tif.png", "a.jpg": "a.jpg.png"}),
        (["a.png", "a.bmp"], {"a.jpg": None}),
        (["cafe\u0301.png"], {"caf\u00e9.jpg": "cafe\u0301.png"}),
    ],
)
def test_mask_is_matched_only_to_its_unambiguous_best_picture(tmp_path, mask_names, expected_masks):
    for index, name in enumerate(mask_names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(make_unique_mask(index)).save(tmp_path / name)
    for picture_name, mask_name in expected_masks.items():
        if mask_name:
            expected = make_unique_mask(mask_names.index(mask_name))
            assert (read_mask(tmp_path, picture_name, expected_masks) == expected).all()
        else:
            with pytest.raises(InputError, match=r"no mask|both"):
                read_mask(tmp_path, picture_name, expected_masks)


def test_mask_of_a_bad_file_or_of_another_shard_is_not_reassigned(tmp_path):
    for directory in ("p/june", "masks"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "p/1.png").touch()
    Image.fromarray(PIXELS).save(tmp_path / "p/june/1.png")
    Image.fromarray(HOLE).save(tmp_path / "masks/1.png")
    for shard in (None, Shard(1, 2)):
        pictures = PictureSources(tmp_path / "p", shard=shard)
        with pytest.raises(InputError, match=r"may be that of 1\.png"):
            MaskSet(tmp_path / "masks", pictures).read_mask(*pictures.names, HOLE.shape)


def test_unreadable_mask_is_not_replaced_by_a_worse_match(tmp_path):
    (tmp_path / "june").mkdir()
    (tmp_path / "june/1.png").touch()
    Image.fromarray(HOLE).save(tmp_path / "1.png")
    with pytest.raises(InputError, match="cannot be read"):
        read_mask(tmp_path, "june/1.jpg")


def test_multi_page_mask_is_matched_by_page_number(tmp_path):
    first_page, second_page = (Image.fromarray(make_unique_mask(index)) for index in range(2))
    first_page.save(path := tmp_path / "mask.tif", save_all=True, append_images=[second_page])
    assert (read_mask(path, "scan#2.tif") == make_unique_mask(1)).all()
    with pytest.raises(InputError, match="none for scan#3"):
        read_mask(path, "scan#3.tif")


def test_mapping_of_masks_is_matched_by_name():
    masks = {"a.png": make_unique_mask(1), "b.png": make_unique_mask(2)}
    assert (read_mask(masks, "b.jpg") == make_unique_mask(2)).all()


def test_sequence_of_masks_is_matched_by_index():
    pictures = PictureSources([PIXELS, PIXELS])
    masks = MaskSet((make_unique_mask(index).astype(int) for index in range(2)), pictures)
    hidden_counts = [
        masks.read_mask(picture.name, picture.pixels.shape[:2]).sum() for picture in pictures
    ]
    assert hidden_counts == [1, 2]
