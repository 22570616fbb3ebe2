"""Benchmark `--by vectors`, binding against a dense product and torchhd, and erased readback."""

import json
import shlex
import time
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torchhd
from harness import enter_workspace, print_row, print_table_header, run_command
from numpy.typing import NDArray

from cliste_cli import api
from cliste_cli.codec.tiling import decode_latents, encode_pictures
from cliste_cli.formats.stores.codec_store import open_codec
from cliste_cli.picture import to_grid, to_regions
from cliste_cli.vsa.binding import Binding
from cliste_cli.vsa.codes import PerceptDtype, dequantise_percepts
from cliste_cli.vsa.quantiser import compute_shaping_filter, quantise_percepts

REGION_COUNT = 96  # a 768×512 picture
CUE_SETS = {  # label → (whether the sources are absent from the memory, cue count, synth flags)
    "one cue": (False, 1, "--seed 1"),
    "100 cues, 20% scattered": (False, 100, "--seed 6"),
    "100 cues, 20% in a block": (False, 100, "--seed 7 --hide block"),
    "100 cues of 48×48, JPEG 75": (False, 100, "--seed 8 --size 48 --share 0 --jpeg 75"),
    "25 cues from other pictures": (True, 25, "--seed 5"),
}
BASELINE_COLUMNS = "baseline's top-1", "its ms", "times as fast", "same first hit", "same verdict"


def measure_milliseconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the least CPU time of `repeat_count` calls of `function`, in milliseconds."""
    durations = []
    for _ in range(repeat_count):
        start = time.thread_time()
        function()
        durations.append(time.thread_time() - start)
    return 1000 * min(durations)


def measure_binding_speed() -> None:
    """Print the time to bind one picture by FFT, by a dense product and with torchhd."""
    torch.set_num_threads(1)
    binding = Binding.from_seed()
    latents = np.random.default_rng(0).standard_normal((REGION_COUNT, 8, 8, 64), np.float32)
    features = torch.from_numpy(latents.view(np.complex64).reshape(REGION_COUNT, -1))
    key_products = binding.compute_position_keys()[:, None] * binding.compute_channel_keys()
    keys = torch.from_numpy((key_products / binding.dim**0.5).astype(np.complex64)).flatten(0, 1)
    assert np.allclose(features @ keys, binding.bind(latents), atol=1e-4)
    torchhd_keys = torchhd.FHRRTensor(keys)
    fft_milliseconds = measure_milliseconds(lambda: binding.bind(latents), 50)
    print_table_header(f"binding {REGION_COUNT} regions, one thread", "ms", "against cliste")
    for label, milliseconds in {
        "cliste, by FFT": fft_milliseconds,
        "dense product": measure_milliseconds(lambda: features @ keys, 10),
        "torchhd": measure_milliseconds(
            lambda: [torchhd.multiset(torchhd_keys * region[:, None]) for region in features], 1
        ),
    }.items():
        print_row(label, f"{milliseconds:.2f}", f"{milliseconds / fft_milliseconds:.0f}×")


def measure_search(baseline_directory: Path | None) -> None:
    """Print the accuracy and CPU time of whole `cue-retrieve` processes, on one thread.

    The version in `baseline_directory`, if any, writes the memory, so that both can read it.
    """
    current = baseline = "OMP_NUM_THREADS=1 python -m cliste_cli"
    if baseline_directory:
        baseline = f"PYTHONPATH={shlex.quote(str(baseline_directory))} {current}"
    list_stored, list_absent = (
        f"ls data/cid22/*.jpg | sed -n {line_range}p" for line_range in ("1,100", "101,250")
    )
    run_command(
        f"{list_stored} | {baseline} encode - -o bank-latents.zarr | {baseline} bind -o bank.zarr"
    )
    extra_columns = BASELINE_COLUMNS if baseline_directory else ()
    print_table_header("--by vectors, bank of 100", "top-1", "CPU ms a cue", *extra_columns)
    for label, (is_absent, cue_count, flags) in CUE_SETS.items():
        synthesis = f"synth cues - --count {cue_count} {flags} --overwrite -o cues.zarr"
        run_command(f"{list_absent if is_absent else list_stored} | {baseline} {synthesis}")
        query = "cue-retrieve cues.zarr --memory bank.zarr --by vectors --json"
        if cue_count == 1:  # warm up, so that compilation is not timed
            run_command(f"{current} {query}; {baseline} {query}", (0, 1))
        run_command("rm -rf new.zarr old.zarr")
        new = run_command(f"{current} {query} -o new.zarr", (0, 1))
        cells = [compute_top1("new.zarr"), f"{1000 * new.cpu_seconds / cue_count:.0f}"]
        if baseline_directory:
            old = run_command(f"{baseline} {query} -o old.zarr", (0, 1))
            agreements = (parse_results(new.stdout) == parse_results(old.stdout)).mean(axis=0)
            cells += [
                compute_top1("old.zarr"),
                f"{1000 * old.cpu_seconds / cue_count:.0f}",
                f"{old.cpu_seconds / new.cpu_seconds:.1f}",
                *(f"{fraction:.0%}" for fraction in agreements),
            ]
        print_row(label, *cells)


def compute_top1(hits_path: str) -> str:
    """Return the top-1 accuracy of the store at `hits_path`, formatted as a percentage."""
    return format(json.loads(run_command(f"cliste score {hits_path} --json").stdout)["top1"], ".0%")


def parse_results(json_lines: str) -> NDArray[np.str_]:
    """Return (cues, 2) from `json_lines`: the first hit's name and position, and the verdict."""
    answers = map(json.loads, json_lines.splitlines())
    return np.array(
        [("{name} {x} {y}".format(**answer["hits"][0]), answer["verdict"]) for answer in answers]
    )


def measure_phase_effect() -> None:
    """Print the int4 PSNR with and without the random phases of the position keys.

    Without those phases, each position key is a product of powers of two base vectors.
    """
    codec_store, default_binding = open_codec(), Binding.from_seed()
    codec = codec_store.load("cpu")
    taps = compute_shaping_filter(default_binding, codec_store.sensitivity)
    pictures = api.read_pictures("data/kodak")
    grids = dict(encode_pictures(codec, pictures.items()))
    print_table_header("Kodak in int4: position keys", "PSNR")
    for label, binding in {
        "with random phases": default_binding,
        "powers": replace(default_binding, position_phases=0 * default_binding.position_phases),
    }.items():
        psnrs = []
        for name, grid in grids.items():
            percepts = binding.bind(to_regions(grid))
            codes, gains = quantise_percepts(percepts, PerceptDtype.int4, taps)
            regions = binding.unbind(dequantise_percepts(codes, gains, PerceptDtype.int4))
            ((_, decoded),) = decode_latents(codec, [(name, to_grid(regions, grid.shape[1] // 8))])
            psnrs.append(-10 * np.log10(np.mean((decoded / 255 - pictures[name] / 255) ** 2)))
        print_row(label, f"{np.mean(psnrs):.2f}")


def measure_erasure_tolerance() -> None:
    """Print the readback PSNR of several bindings, and of the redundant ones when half erased."""
    run_command("cliste encode data/kodak -o l.zarr")
    print_table_header("Kodak: dim", "dtype", "PSNR", "half erased")
    for dim, dtype in [(1024, "int4"), (2048, "int8"), (8192, "int4"), (8192, "int8")]:
        run_command(f"cliste bind l.zarr --dim {dim} --dtype {dtype} --overwrite -o m.zarr")
        cells = []
        for erased_fraction in (0, 0.5) if dim > 2048 else (0,):
            result = run_command(
                f"cliste readback m.zarr --erase {erased_fraction} --overwrite -o r.zarr"
                " | cliste score data/kodak --json"
            )
            cells.append(f"{json.loads(result.stdout.splitlines()[-1])['psnr']:.2f}")
        print_row(dim, dtype, *cells)


def main() -> None:
    """Print every table."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--baseline", type=lambda path: Path(path).resolve(), help="another version's source tree"
    )
    with enter_workspace(parser) as arguments:
        measure_search(arguments.baseline)
        measure_binding_speed()
        measure_phase_effect()
        measure_erasure_tolerance()


if __name__ == "__main__":
    main()
