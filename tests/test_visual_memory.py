import pytest
import torch

from cliste_cli import api


@pytest.fixture(params=["stored", "powers"])
def memory(memory_path, request):
    with api.open_memory(memory_path, keys=request.param) as memory:
        yield memory


def test_stored_and_power_keys_decode_the_same_picture(memory):
    cat, pixels = memory.percepts("cat.png"), memory.readback("cat.png")
    assert (memory.decode(cat, "cat.png").int() - pixels).abs().float().mean() < 0.05
    assert api.compare(memory.encode(pixels, "cat.png"), cat).min() > 0.9


def test_binding_with_powers_moves_the_pixels(memory_path):
    with api.open_memory(memory_path, keys="powers") as memory:
        region, (x_key, y_key) = memory.percepts("cat.png")[1:2, 2:3], memory.axes()
        before = memory.decode(region, "cat.png").float()
        after = memory.decode(api.bind(region, x_key**2 * y_key**-1), "cat.png").float()
    assert (after[:56, 16:] - before[8:, :48]).abs().mean() < 2
    assert (after - before).abs().mean() > 10


def test_percept_is_the_sum_of_its_cells_bound_to_their_positions(memory):
    row, (_, positions) = memory.percepts("cat.png")[1], memory.keys("cat.png")
    cells = [memory.at(row, index % 8, index // 8, "cat.png") for index in range(64)]
    assert torch.allclose(
        api.bundle(*map(api.bind, cells, positions, strict=True)).to(row), row, atol=1e-3
    )
    single_cell = api.bind(cells[0], positions[8 * 6 + 1])
    assert torch.allclose(memory.at(single_cell, 1, 6, "cat.png").to(row), cells[0], atol=1e-4)
    assert memory.at(single_cell, 6, 1, "cat.png").abs().max() < 1e-4


def test_clean_up_recovers_each_item_of_a_bundle(memory):
    locations = [(name, row, 1) for name in memory.names[:2] for row in (0, 1)]
    items = torch.stack([memory.percepts(name)[row, column] for name, row, column in locations])
    roles = api.random_keys(len(items), 2048)
    noisy = api.unbind(api.bundle(*api.bind(items / items.norm(dim=1, keepdim=True), roles)), roles)
    nearest = memory.clean_up(noisy, "cat.png")
    assert [region[:3] for region in nearest] == locations
    assert torch.allclose(torch.stack([region.percept for region in nearest]), items)
    assert [region.cosine for region in nearest] == pytest.approx(
        api.compare(noisy, items).tolist(), 1e-3
    )


def test_clean_up_finds_pictures_stored_under_other_keys(run_cliste, memory_path, photo_directory):
    run_cliste("encode", photo_directory / "cat.png", "--prefix", "other/", "-o", "l.zarr")
    run_cliste("bind", "l.zarr", "--append", "--dim", 1024, "--seed", 5, "-o", memory_path)
    with api.open_memory(memory_path) as memory:
        name = next(name for name in memory.names if not name.endswith("cat.png"))
        vector = memory.encode(memory.readback(name), like="other/cat.png")[1, 1]
        (nearest,) = memory.clean_up(vector, like="other/cat.png")
    assert nearest[:3] == (name, 1, 1)
    assert nearest.cosine == pytest.approx(api.compare(vector, nearest.percept).item(), 1e-3)


def test_invalid_vectors_and_positions_raise_input_error(memory_path):
    with (
        api.open_memory(memory_path) as stored,
        api.open_memory(memory_path, keys="powers") as powers,
    ):
        cat = powers.percepts("cat.png")
        calls_by_message = {
            "one of stored, powers": lambda: api.open_memory(memory_path, keys="random"),
            "no axes": stored.axes,
            "no redundant": lambda: powers.decode(cat, "cat.png", erased=cat.real > 0),
            "from 0 to 7": lambda: powers.at(cat, -1, 0, "cat.png"),
            r"expected shape \(..., 2048\)": lambda: stored.at(cat[..., :5], 0, 0, "cat.png"),
            "finite": lambda: stored.clean_up(cat / 0, "cat.png"),
            "zeros": lambda: stored.clean_up(cat * 0, "cat.png"),
        }
        for message, call in calls_by_message.items():
            with pytest.raises(api.InputError, match=message):
                call()
