import ast
import doctest
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
import torchhd
from PIL import Image, ImageSequence

from cliste_cli import api
from cliste_cli.commands.app import COMMAND_MODULES
from cliste_cli.formats.media.masks import MaskSet
from cliste_cli.formats.media.sources import PictureSources
from cliste_cli.picture import Picture

PYTHON_PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text()
HYPERVECTORS_PAGE = (Path(__file__).parents[1] / "docs/hypervectors.md").read_text()


def extract_python_code(page):
    return "\n".join(re.findall("```python\n(.*?)```", page, re.DOTALL))


def test_module_docstring_example_runs(memory_path, monkeypatch):
    monkeypatch.chdir(memory_path.parent)
    assert doctest.testmod(api) == (0, 2)


def test_hypervectors_page_examples_run(memory_path, monkeypatch):
    monkeypatch.chdir(memory_path.parent)
    exec(extract_python_code(HYPERVECTORS_PAGE), namespace := {})
    assert namespace["where"] == (5, 4)
    assert namespace["similarity"][0, 0] == pytest.approx(1, abs=1e-4)


def test_vector_algebra_matches_torchhd(memory_path):
    with api.open_memory(memory_path) as memory:
        a, b, c = memory.percepts("cat.png")[1, :3]
        channels, positions = memory.keys("cat.png")
    key = api.random_keys(1, 2048)[0]
    x, y, z, k = (torchhd.FHRRTensor(vector) for vector in (a, b, c, key))
    assert torch.allclose(api.bind(a, key), torchhd.bind(x, k))
    assert torch.allclose(api.unbind(a, key), torchhd.bind(x, torchhd.inverse(k)))
    assert torch.allclose(api.bundle(a, b, c), torchhd.multiset(torch.stack([x, y, z])), atol=1e-5)
    assert api.compare(a, b).item() == pytest.approx(
        torchhd.cosine_similarity(x, y).item(), abs=1e-5
    )
    keys = torchhd.FHRRTensor(channels[:, None] * positions).flatten(0, 1)
    features = keys.conj() @ a.to(keys.dtype) / 2048
    assert torch.allclose(torchhd.multiset(features[:, None] * keys), a.to(keys.dtype), atol=1e-5)


def test_percepts_round_trip_and_a_crop_is_located(memory_path, photo_directory):
    cat = torch.tensor(np.asarray(Image.open(photo_directory / "cat.png")))
    with api.open_memory(memory_path) as memory:
        percepts = memory.percepts("cat.png")
        assert percepts.shape == (4, 5, 2048) and percepts.is_complex()
        assert torch.equal(memory.decode(percepts, "cat.png"), memory.readback("cat.png"))
        assert api.compare(memory.encode(cat, "cat.png"), percepts).min() > 0.95
        hit = memory.retrieve(cat[37:117, 91:171]).hits[0]
    assert (hit.name, hit.x, hit.y) == ("cat.png", 91, 37)


@pytest.fixture
def cat(photo_directory):
    return np.asarray(Image.open(photo_directory / "cat.png"))


def test_python_page_examples_run(example_inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_inputs, tmp_path / "inputs"))
    exec(code := extract_python_code(PYTHON_PAGE), namespace := {})
    assert not namespace["sharper"].passed and Path("mended.png").exists()
    # So few pictures cannot pass the gates, so run the append that depends on them separately.
    (conditional,) = (node for node in ast.parse(code).body if isinstance(node, ast.If))
    exec(ast.unparse(conditional.body), namespace)
    codec_by_name = {row["name"]: row["codec"] for row in api.list_pictures(namespace["own"])}
    assert codec_by_name["0.png"] == api.info(namespace["sharper"])["codec"]
    assert codec_by_name["cat.png"] == api.info(namespace["codec"])["codec"]
    assert not list(Path().glob("*.partial"))


def test_docs_mention_every_command_and_public_name():
    assert all(f"`{command.split()[0]}" in PYTHON_PAGE for command in COMMAND_MODULES)
    documented = PYTHON_PAGE + HYPERVECTORS_PAGE
    for name in set(api.__all__) - {"VisualMemory"}:
        assert callable(getattr(api, name)) and re.search(rf"\b{name}\b", documented), name


def test_searching_imports_no_torch(run_shell, memory_path, photo_directory):
    program = (
        f"import sys; from cliste_cli import api; cue = '{photo_directory}/cat.png'; "
        "(a,) = api.search(cue, 'memory.zarr'); (b,) = api.open_memory('memory.zarr').search(cue); "
        "print(a.verdict, a == b, 'torch' in sys.modules)"
    )
    assert run_shell(f'python -c "{program}"').stdout == "match True False\n"


def test_every_form_of_a_cue_gets_the_same_answer(memory_path, cat):
    crop = cat[37:117, 91:171]
    tensor = torch.tensor(crop)
    forms = [crop, np.asfortranarray(crop), Image.fromarray(crop), crop / 255, tensor]
    forms += [tensor.permute(2, 0, 1), (tensor / 255).requires_grad_(), (tensor / 255).bfloat16()]
    answers = api.search(forms, memory_path) + api.search(tensor.expand(2, -1, -1, -1), memory_path)
    assert [(answer.hits[0].name, answer.hits[0].x) for answer in answers] == [("cat.png", 91)] * 10


@pytest.mark.parametrize("shape", [(1, 80), (80, 1), (80,), (40, 40), (80, 80, 3), (200, 200), ()])
def test_mask_with_wrong_shape_is_rejected(memory_path, cat, shape):
    with api.open_memory(memory_path) as memory, pytest.raises(api.InputError, match="shape"):
        memory.retrieve(torch.tensor(cat[:80, :80]), hidden=torch.zeros(shape, dtype=torch.bool))


def test_hidden_pixels_are_not_read(memory_path, cat):
    cue, hidden = cat[37:117, 91:171].copy(), np.zeros((80, 80), bool)
    hidden[20:50, 20:50] = True
    with api.open_memory(memory_path) as memory:
        expected = memory.retrieve(cue, hidden)
        cue[hidden] = 255
        assert memory.retrieve(cue, torch.tensor(hidden)) == expected
        assert memory.search({"cue": cue}, mask=hidden) == [expected]
    assert expected.verdict == "match"


@pytest.mark.parametrize(
    "invalid_input",
    [
        np.zeros((0, 80, 3), np.uint8),
        np.zeros((80, 80, 7), np.uint8),
        np.zeros((80, 80, 3), np.int64),
        np.zeros((80, 80, 3), complex),
        np.full((80, 80, 3), np.nan),
        np.full((80, 80, 3), 255.0),
        np.zeros(80, np.uint8),
        None,
    ],
)
def test_invalid_picture_is_rejected_by_every_function(memory_path, tmp_path, invalid_input):
    with api.open_memory(memory_path) as memory:
        for call in (
            lambda: memory.retrieve(invalid_input),
            lambda: memory.encode(invalid_input, "cat.png"),
            lambda: api.create(invalid_input, tmp_path / "new.zarr"),
            lambda: api.inpaint(invalid_input),
            lambda: list(api.predict_frames([invalid_input])),
            lambda: api.score(invalid_input, invalid_input),
        ):
            with pytest.raises(api.InputError):
                call()
    assert [path.name for path in tmp_path.iterdir()] == ["memory.zarr"]


def test_invalid_arguments_raise_input_error(memory_path, cat, photo_directory):
    with api.open_memory(memory_path) as memory:
        percepts = memory.percepts("cat.png")
        for message, call in {
            "top=0": lambda: memory.retrieve(cat, top=0),
            "top=1.5": lambda: api.search(cat, memory_path, top=1.5),
            "one of pixels, vectors": lambda: api.search(cat, memory_path, by="luck"),
            "one of int4": lambda: api.create(cat, "out.zarr", dtype="int3"),
            "one of scattered": lambda: api.synth_cues(cat, "out", api.Damage(hide="blot")),
            "too small": lambda: memory.retrieve(cat[:3, :3]),
            "every pixel": lambda: memory.retrieve(cat, np.ones(cat.shape[:2])),
            "bits=3": lambda: api.read_pictures(cat, api.PictureOptions(bits=3)),
            "horizon=0": lambda: api.predict_frames([cat], api.Controls(horizon=0)),
            "rate=nan": lambda: api.continue_(cat, memory_path, "out.zarr", rate=np.nan),
            "percepts: expected shape": lambda: memory.decode(percepts[0], "cat.png"),
            "erased: expected a shape": lambda: memory.decode(percepts, "cat.png", torch.ones(3)),
            "one picture, got 3": lambda: api.inpaint(photo_directory),
            "exists": lambda: api.create(cat, memory_path),
            "not a cliste store": lambda: api.create(cat, photo_directory, overwrite=True),
        }.items():
            with pytest.raises(api.InputError, match=message):
                call()


def test_append_uses_the_codec_of_the_memory(cat, tmp_path):
    codec = api.train(cat, tmp_path / "codec.zarr", steps=0, width=8, blocks=1)
    memory = api.append({"a.png": cat}, tmp_path / "memory.zarr", codec=codec)
    api.append({"b.png": cat[::-1]}, memory)
    assert [row["codec"] for row in api.list_pictures(memory)] == [api.info(codec)["codec"]] * 2


def test_jobs_run_outside_the_main_thread(example_inputs, tmp_path):
    with ThreadPoolExecutor() as pool:
        controls = api.Controls(model="linear")
        job = pool.submit(
            api.predict_video, example_inputs / "scans", tmp_path / "f.zarr", controls=controls
        )
    assert api.verify(job.result()) == []


def test_rejected_call_leaves_no_latents_on_disk(memory_path, photo_directory, monkeypatch):
    other_pixels = np.asarray(Image.open(photo_directory / "cat.png"))[:64, :64]
    with pytest.raises(api.InputError, match="another picture under this name"):
        api.append({"secret.png": other_pixels, "cat.png": other_pixels}, memory_path)
    assert list(memory_path.parent.iterdir()) == [memory_path]
    (memory_path / "notes.txt").touch()
    monkeypatch.setattr("cliste_cli.jobs.create.encode_to_latents", None)
    for call, message in (api.append, "excludes"), (api.create, "not part of the store"):
        with pytest.raises(api.InputError, match=message):
            call(other_pixels, memory_path, overwrite=True)


def test_forget_removes_the_latents_of_an_unfinished_append(memory_path, photo_directory, tmp_path):
    (invalid_input := tmp_path / "bad.png").touch()
    with pytest.raises(api.InputError):
        api.append([photo_directory / "cat.png", invalid_input], memory_path)
    assert list(tmp_path.glob("*.partial"))
    api.forget("cat.png", memory_path)
    assert not list(tmp_path.glob("*.partial"))


def test_single_path_is_accepted_as_a_list(memory_path, photo_directory, tmp_path):
    merged = api.merge(str(memory_path), tmp_path / "merged.zarr")
    assert api.list_pictures(merged) == api.list_pictures(memory_path)
    sheets = [
        api.sheet(photo_directory, tmp_path / f"{index}.png", results=results, count=1)
        for index, results in enumerate([str(memory_path), [memory_path]])
    ]
    assert np.array_equal(*map(Image.open, sheets))


def test_corrupt_file_given_as_single_picture_raises_input_error(photo_directory):
    with pytest.raises(api.InputError):
        api.inpaint((photo_directory / "cat.png").read_bytes()[:999])


def test_empty_name_list_is_rejected(memory_path, tmp_path):
    for empty_selection in {"names": []}, {"names": ""}, {"roles": []}:
        with pytest.raises(api.InputError, match="no name is given"):
            api.readback(memory_path, tmp_path / "out", **empty_selection)
    assert not (tmp_path / "out").exists()


def test_generator_may_reuse_one_buffer(tmp_path):
    pages = np.random.default_rng(0).integers(0, 256, (3, 8, 9, 3), np.uint8)
    first, *others = map(Image.fromarray, pages)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)

    def iter_refilled_buffer(buffer, wrap=lambda buffer: buffer):
        for page in pages:
            np.asarray(buffer)[:] = page
            yield wrap(buffer)

    with Image.open(tmp_path / "stack.tif") as stack:
        for pictures in (
            ImageSequence.Iterator(stack),
            iter_refilled_buffer(pages[0].copy()),
            iter_refilled_buffer(torch.tensor(pages[0])),
            iter_refilled_buffer(
                pages[0].copy(), lambda pixels: Picture(str(pixels.sum()), pixels)
            ),
        ):
            assert np.array_equal(list(api.read_pictures(pictures).values()), pages)
    masks = MaskSet(
        iter_refilled_buffer(pages[0].copy(), lambda pixels: pixels[..., 0]), PictureSources(pages)
    )
    assert np.array_equal(masks.read_mask("picture-00000.png", (8, 9)), pages[0, ..., 0] > 127)
