"""Runs a job as shards on a Dask cluster. Workers must see the same files at the same paths."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from importlib.util import find_spec
from inspect import signature
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast

lazy from distributed import Client

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.shards import Shard
from cliste_cli.formats.media.listing import PICTURE_SUFFIXES
from cliste_cli.formats.storage.guards import is_missing_or_empty
from cliste_cli.formats.storage.output import (
    OutputSpec,
    check_output_files,
    open_staging_area,
    publish_files,
)
from cliste_cli.formats.storage.provenance import JobSpec
from cliste_cli.jobs.results import JobResult
lazy from cliste_cli.jobs.merge import merge_stores

SHARDS_PER_THREAD = 2  # so that a lost or slow worker costs little
WORKER_TIMEOUT_SECONDS = 600
log = logging.getLogger(__name__)


def on_cluster[**P, T](
    address: str, job: Callable[P, T], *, pictures: bool = False
) -> Callable[P, T]:
    """Return `job`, wrapped to run as shards on the scheduler at `address` and merge their results.

    With an empty `address`, return `job` itself. `job` must take `shard`, and usually takes `out`
    and `overwrite`. Set `pictures` if its `out` may be a directory of picture files. Path arguments
    must be absolute, or `Path` objects.
    """

    def run_job(*args: P.args, **kwargs: P.kwargs) -> T:
        parameters = signature(job).parameters
        if "scheduler" in parameters:  # the job combines its shards' results itself
            return cast(Callable[..., T], job)(*args, **kwargs, scheduler=address)
        arguments = signature(job).bind(*args, **kwargs).arguments
        if arguments.pop("shard", None):
            raise InputError("--scheduler makes its own shards; leave --shard out")
        out, overwrite = arguments.pop("out", None), arguments.pop("overwrite", False)
        arguments = {name: _make_paths_absolute(value) for name, value in arguments.items()}
        shard_job = partial(job, **arguments)
        if out is None:
            return cast(T, _merge_results(run_shards(address, shard_job), None))
        if "overwrite" not in parameters and not is_missing_or_empty(Path(out)):
            log.info("%s exists, so it is updated in this process", out)
            return job(*args, **kwargs)
        is_directory_output = pictures and Path(out).suffix != ".zarr"
        input_paths = [
            path
            for path in _list_path_arguments(arguments)
            if is_directory_output or path.is_file() or path.suffix == ".zarr"
        ]
        output = OutputSpec(Path(out), JobSpec("shards", {}, {}, input_paths), overwrite)
        return cast(T, _write_output(address, shard_job, output, is_directory_output))

    return run_job if address else job


def run_shards[T](scheduler_address: str, job: Callable[..., T]) -> list[T]:
    """Return `job(shard=…)` for every shard, in order, computed at `scheduler_address`.

    Each distinct warning of the shards is logged once. A shard's `InputError` or `OSError`
    is raised only after all shards have finished.
    """
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask; install cliste with its extra, [dask]")
    try:
        client = Client(scheduler_address)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {scheduler_address}: cannot connect ({error})") from error
    with client:
        client.wait_for_workers(1, WORKER_TIMEOUT_SECONDS)
        shard_count = SHARDS_PER_THREAD * sum(client.nthreads().values())
        shards = [Shard(index, shard_count) for index in range(shard_count)]
        outcomes = client.gather(client.map(partial(_run_shard, job), shards, pure=False))
    for warning in dict.fromkeys(line for _, warnings in outcomes for line in warnings):
        log.warning("%s", warning)
    for result, _ in outcomes:
        if isinstance(result, Exception):
            raise result
    log.info("ran %d shards on %s", shard_count, scheduler_address)
    return [result for result, _ in outcomes]


def _run_shard(job: Callable[..., Any], shard: Shard) -> tuple[Any, list[str]]:
    """Run `job` on a worker's thread. Return its result or error, and the warnings it logged."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as Dask's Nanny does
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    handler, thread_id = QueueHandler(records), threading.get_ident()
    handler.setLevel(logging.WARNING)
    handler.addFilter(lambda record: record.thread == thread_id)
    logging.getLogger("cliste_cli").addHandler(handler)
    try:
        result = _expand_iterators(job(shard=shard))
    except (InputError, OSError) as error:
        result = error
    finally:
        logging.getLogger("cliste_cli").removeHandler(handler)
    return result, [records.get().getMessage() for _ in range(records.qsize())]


def _write_output(
    address: str, job: Callable[..., Any], output: OutputSpec, is_directory_output: bool
) -> Any:
    """Stage a store for each shard, or one directory of files for all, and publish their union."""
    if output.path.suffix.lower() in PICTURE_SUFFIXES:
        raise InputError(f"{output.path}: --scheduler needs -o with a store or a directory")
    output.check_no_input_overlap([output.path])
    with open_staging_area(output, ".shards") as staging_area:
        if is_directory_output:
            staging_area.clear()
        get_path = partial(_get_shard_path, staging_area.path, is_directory_output)
        results = run_shards(address, partial(_write_shard, job, get_path))
        shard_paths = [get_path(Shard(index, len(results))) for index in range(len(results))]
        if is_directory_output:
            directory = shard_paths[0]
            file_paths = filter(Path.is_file, directory.rglob("*"))
            names = [str(path.relative_to(directory)) for path in file_paths]
            check_output_files(output, [output.path / name for name in names])
            publish_files(output, directory, names)
        else:
            merge_stores(shard_paths, output.path, overwrite=output.overwrite)
    return _merge_results(results, output.path)


def _get_shard_path(staging_directory: Path, is_directory_output: bool, shard: Shard) -> Path:
    name = "pictures" if is_directory_output else f"{shard.index}-of-{shard.count}.zarr"
    return staging_directory / name


def _write_shard[T](job: Callable[..., T], get_path: Callable[[Shard], Path], shard: Shard) -> T:
    """Run `job` with the shard's output path. It resumes what a killed worker left there."""
    overwrite = {"overwrite": True} if "overwrite" in signature(job).parameters else {}
    return job(out=get_path(shard), shard=shard, **overwrite)


def _expand_iterators(result: Any) -> Any:
    """Return `result` with its iterators read into lists, so that it can be serialised."""
    if isinstance(result, JobResult):
        values = {name: _expand_iterators(value) for name, value in vars(result).items()}
        return replace(result, **values)
    return list(result) if isinstance(result, Iterator) else result


def _merge_results(results: list[Any], output_path: Path | None) -> Any:
    """Return the shards' `results` as one: dicts are merged, counts summed and rows chained."""
    match first := results[0]:
        case JobResult():
            values = {
                field.name: _merge_results(
                    [getattr(result, field.name) for result in results], None
                )
                for field in fields(first)
                if field.name != "path"
            }
            return replace(first, path=output_path or first.path, **values)
        case dict():
            return {key: value for result in results for key, value in result.items()}
        case int():
            return sum(results)
    return [row for result in results for row in result]


def _make_paths_absolute(value: object) -> object:
    if isinstance(value, list):
        return list(map(_make_paths_absolute, value))
    return value.absolute() if isinstance(value, Path) else value


def _list_path_arguments(arguments: dict[str, Any]) -> list[Path]:
    value_lists = (value if isinstance(value, list) else [value] for value in arguments.values())
    return [value for values in value_lists for value in values if isinstance(value, Path)]
