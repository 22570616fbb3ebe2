"""Tests of --scheduler, on a local Dask cluster."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from distributed import Client, LocalCluster

from cliste_cli.formats.media.video.reader import TimedFrame
from cliste_cli.formats.media.video.writer import VideoWriter
from cliste_cli.formats.stores.latents_store import LatentsReader
from cliste_cli.jobs.cluster import on_cluster
from cliste_cli.jobs.encode import encode_to_latents


@pytest.fixture(scope="module")
def scheduler_address():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **settings) as cluster:
        yield cluster.scheduler_address


def test_job_completes_after_a_worker_is_killed(
    scheduler_address, photo_directory, store_directory, tmp_path
):
    with Client(scheduler_address) as client, ThreadPoolExecutor() as pool:
        (worker_pid,) = client.run(os.getpid).values()
        job = pool.submit(
            on_cluster(scheduler_address, encode_to_latents), photo_directory, tmp_path / "l.zarr"
        )
        while not job.done() and not any(tmp_path.glob("*.partial/draft/*")):
            time.sleep(0.01)
        os.kill(worker_pid, signal.SIGKILL)
        assert job.result().path == tmp_path / "l.zarr"
    assert os.listdir(tmp_path) == ["l.zarr"]
    latent_streams = (
        LatentsReader(path).iter_latents()
        for path in (job.result(), store_directory / "latents.zarr")
    )
    for actual, expected in zip(*latent_streams, strict=True):
        assert actual.entry == expected.entry
        assert actual.latents == pytest.approx(expected.latents, abs=0.02)


def test_cluster_output_equals_single_process_output(
    scheduler_address, run_cliste, memory_path, photo_directory
):
    search_arguments = ("cue-retrieve", photo_directory, "--memory", "memory.zarr")
    assert (
        run_cliste(*search_arguments, "--scheduler", scheduler_address).out
        == run_cliste(*search_arguments).out
    )
    run_cliste("readback", "memory.zarr", "-o", "read", "--scheduler", scheduler_address)
    assert sorted(os.listdir("read")) == ["astronaut.png", "cat.png", "coffee.png"]
    run_cliste("synth", "cues", photo_directory, "--count", 4, "--hide", "block", "-o", "torn")
    complete_arguments = ("complete", "torn", "--explain")
    assert (
        run_cliste(*complete_arguments, "-o", "a.zarr", "--scheduler", scheduler_address).out
        == run_cliste(*complete_arguments, "-o", "b").out
    )


def test_bad_file_on_a_worker_is_reported_once(scheduler_address, run_cliste, photo_directory):
    shutil.copytree(photo_directory, "photos")
    Path("photos/cut.png").write_bytes(Path("photos/cat.png").read_bytes()[:999])
    arguments = ("encode", "photos", "--scheduler", scheduler_address, "-o", "l.zarr")
    stderr = run_cliste(*arguments, status=2).err
    assert stderr.count("cut.png") == 1 and "--skip-bad" in stderr and not Path("l.zarr").exists()
    assert run_cliste(*arguments, "--skip-bad").out == "l.zarr\n"
    assert list(LatentsReader("l.zarr").store.header.skipped) == ["cut.png"]


def test_a_first_sync_and_copies_run_on_the_cluster(run_cliste, photo_directory, scheduler_address):
    shutil.copytree(photo_directory, "library")
    shutil.copy("library/cat.png", "library/cat again.png")
    arguments = "sync", "library", "-o", "library.zarr", "--scheduler", scheduler_address
    assert "shards" in run_cliste(*arguments).err
    assert "0 added, 0 changed, 0 moved, 0 gone" in run_cliste(*arguments).err
    rows = run_cliste("copies", "library.zarr", "--scheduler", scheduler_address).out
    assert rows == run_cliste("copies", "library.zarr").out
    assert "cat.png\tcat again.png\tidentical" in rows


def test_cluster_events_and_clips_equal_single_process_output(run_cliste, scheduler_address):
    Path("camera").mkdir()
    for name, first_object_frame in [("a.mp4", 5), ("a.mkv", 12)]:
        frames = np.tile(skimage.data.coffee()[100:196, 200:328], (30, 1, 1, 1))
        for step, frame in enumerate(frames[first_object_frame:]):
            frame[40:60, max(10 * step - 10, 0) : 10 * step + 10] = 20, 60, 200
        with closing(VideoWriter(Path(name), Path("camera", name))) as writer:
            for index, frame in enumerate(frames):
                writer.write(TimedFrame(index / 10, frame), Fraction(10))
    arguments = "predict-video", "--model", "linear", "--size", 32
    run_cliste(
        *arguments,
        "camera",
        "-o",
        "cluster.zarr",
        "--clips",
        "cluster",
        "--scheduler",
        scheduler_address,
    )
    run_cliste(*arguments, Path("camera").absolute(), "-o", "local.zarr", "--clips", "local")
    cluster_rows, local_rows = (
        run_cliste("info", name, "--list").out for name in ("cluster.zarr", "local.zarr")
    )
    assert cluster_rows == local_rows and local_rows.count("motion") == 2
    assert sorted(os.listdir("cluster")) == sorted(os.listdir("local"))
