"""Write the tables and curves of the continuing study, from `cliste continue --study` stores."""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path

from cliste_cli.formats.batch.rows import Row, print_rows
from cliste_cli.formats.sheets.codec_curves import plot_continuation_curves
from cliste_cli.formats.storage.group import Group
from cliste_cli.formats.storage.header import Attributes, Header
from cliste_cli.formats.storage.store import Store, open_store
from cliste_cli.formats.stores.study_store import read_splits

EXAMPLE_COUNT = 6  # pictures per dataset on a sheet
type MetricGetter = Callable[[Group], float | None]


def list_gates(store: Group, name: str) -> list[Attributes]:
    """Return the gates called `name` in `store`."""
    return [gate for gate in store.attrs["gates"] if gate["gate"] == name]


def get_gate(store: Group, name: str, subject_suffix: str = "") -> Attributes:
    """Return the first gate called `name` in `store` whose subject ends in `subject_suffix`."""
    return next(gate for gate in list_gates(store, name) if gate["of"].endswith(subject_suffix))


def format_mean(values: Iterable[float | None], format_spec: str = ".2f") -> str:
    """Return "mean ± standard deviation" of `values` without None, with a Unicode minus sign."""
    numbers = [value for value in values if value is not None]
    mean = format(statistics.mean(numbers), format_spec) if numbers else ""
    deviation = f" ± {statistics.stdev(numbers):{format_spec}}" if len(numbers) > 1 else ""
    return mean.replace("-", "−") + deviation


def summarise_results(stores: Sequence[Group], ordinary_stores: Sequence[Group]) -> Row:
    """Return the held-out metrics over `stores`, which are runs of one method with several seeds.

    Each run's gain is also given relative to that of the same seed in `ordinary_stores`.
    """
    ordinary_changes = {
        store.attrs["options"]["seed"]: get_gate(store, "acuity")["change"]
        for store in ordinary_stores
    }

    def compute_relative_gain(store: Group) -> float | None:
        baseline = ordinary_changes.get(store.attrs["options"]["seed"], 0)
        return 100 * get_gate(store, "acuity")["change"] / baseline if baseline < 0 else None

    def compute_margin_change(store: Group) -> float | None:
        before, after = (store.attrs["figures"][f"margin_{key}"] for key in ("before", "after"))
        return 100 * (after / before - 1) if before else None

    getters: dict[str, MetricGetter] = {
        "fresh MSE, % change": lambda store: get_gate(store, "acuity")["change"],
        "% of ordinary's gain": compute_relative_gain,
        "memory MSE, % change": lambda store: get_gate(store, "readback")["change"],
        "top-1, %": lambda store: get_gate(store, "retrieval")["after"],
        "top-1, points gained": lambda store: get_gate(store, "retrieval")["change"],
        "cosine margin, % change": compute_margin_change,
        "encoder drift, %": lambda store: store.attrs["figures"]["encoder_drift"],
    }
    return {
        **{name: format_mean(map(getter, stores)) for name, getter in getters.items()},
        "cues": get_gate(stores[0], "retrieval")["count"],
        "verdicts": " ".join(store.attrs["verdict"] for store in stores),
    }


def iter_baseline_rows(store: Group) -> Iterable[Row]:
    """Yield the values before training: one row per gate of `store`, then the cosine margin."""
    for gate in store.attrs["gates"]:
        subject = f"{gate['gate']}: {Path(gate['of']).name}"
        yield {
            "test": subject,
            "count": gate["count"],
            "measure": gate["measure"],
            "start": gate["before"],
        }
    metrics = store.attrs["figures"]
    yield {
        "test": "retrieval: bank",
        "count": metrics["bank_pictures"],
        "measure": "cosine margin",
        "start": metrics["margin_before"],
    }


def list_domains(store: Group) -> list[str]:
    """Return the paths that were given as `--domain` to the run of `store`."""
    return [gate["of"] for gate in list_gates(store, "acuity")[1:]]


def summarise_domains(stores: Sequence[Group]) -> Row:
    """Return each domain's percent change of MSE, averaged over `stores`."""
    return {
        Path(domain).name: format_mean(
            get_gate(store, "acuity", domain)["change"] for store in stores
        )
        for domain in list_domains(stores[0])
    }


def summarise_costs(stores: Sequence[Group]) -> Row:
    """Return the times averaged over `stores`, and the other costs of the first store."""
    return {
        key.replace("_", " "): (
            format_mean((store.attrs["costs"][key] for store in stores), ".1f")
            if key.startswith("ms")
            else format_mean([first_value], ",")
        )
        for key, first_value in stores[0].attrs["costs"].items()
    }


def iter_pilot_rows(store: Group) -> Iterable[Row]:
    """Yield one row per pilot run of `store`."""
    for pilot in store.attrs["pilots"]:
        yield {
            "seed": store.attrs["options"]["seed"],
            "replay weight": pilot["weight"],
            "fresh MSE": pilot["fresh_mse"],
            "memory MSE, % change": format_mean([pilot["memory_change"]]),
            "chosen": "yes" if pilot["weight"] == store.attrs["replay_weight"] else "",
        }


def summarise_generation(store: Group) -> Row:
    """Return the gate results of `store`, which is one codec in a sequence of generations."""
    ancestors = store.attrs["ancestors"]
    oldest_suffix = f"by {ancestors[0]}" if len(ancestors) > 1 else "memories"
    readback_gates = list_gates(store, "readback")
    changes = {
        "fresh MSE, % change": [get_gate(store, "acuity")["change"]],
        "first memories, % change": [
            gate["change"] for gate in readback_gates if gate["of"].endswith(oldest_suffix)
        ],
        "all memories, % change": [readback_gates[0]["change"]],
        "top-1, points gained": [get_gate(store, "retrieval")["change"]],
    }
    return {
        "generation": len(ancestors),
        **{name: format_mean(values) for name, values in changes.items()},
        "verdict": store.attrs["verdict"],
    }


def write_table(path: Path, rows: Iterable[Row]) -> None:
    """Write `rows` to `path` as tab-separated values."""
    with path.open("w", encoding="utf-8") as file, redirect_stdout(file):
        print_rows(rows, as_json=False)


def write_report(
    output_directory: Path, runs: Sequence[Store[Header]], generations: Sequence[Group]
) -> None:
    """Write the tables and the plot of `runs` and `generations` into `output_directory`.

    Each run is named ARM-SEED.zarr, where an arm is one method configuration of the experiment.
    """
    runs_by_arm = defaultdict[str, list[Store[Header]]](list)
    for run in runs:
        runs_by_arm[run.path.stem.rpartition("-")[0]].append(run)
    ordinary_runs = runs_by_arm.get("ordinary", [])
    tables: dict[str, Iterable[Row]] = {
        "held-out-results": (
            {"arm": arm, **summarise_results(stores, ordinary_runs)}
            for arm, stores in runs_by_arm.items()
        ),
        "each-run": (
            {"run": run.path.stem, **summarise_results([run], ordinary_runs)} for run in runs
        ),
        "before-continuing": iter_baseline_rows(runs[0]),
        "percent-change-of-MSE-by-domain": (
            {"arm": arm, **summarise_domains(stores)} for arm, stores in runs_by_arm.items()
        ),
        "pilots": (row for run in runs for row in iter_pilot_rows(run)),
        "cohorts": (
            {"cohort": split, "sources": count} for split, count in runs[0].attrs["cohorts"]
        ),
        "costs": ({"arm": arm, **summarise_costs(stores)} for arm, stores in runs_by_arm.items()),
        "generations-in-a-row": map(summarise_generation, generations),
    }
    for name, rows in tables.items():
        write_table(output_directory / f"{name}.tsv", rows)
    plot_continuation_curves(runs_by_arm).save(output_directory / "development-curves.png")


def link_examples(output_directory: Path, input_directory: Path, run: Group) -> None:
    """Link the first pictures of each held-out split and domain of `run` into `output_directory`.

    `input_directory` holds the datasets that continuing_inputs.py created.
    """
    splits = read_splits(run)
    datasets = {
        "memories": [input_directory / "remembered" / name for name in splits["held-out memories"]],
        "fresh/new": [input_directory / "new" / name for name in splits["held-out pictures"]],
    }
    for directory in map(Path, list_domains(run)):
        datasets[f"fresh/{directory.name}"] = sorted(directory.glob("[!.]*"))
    for name, paths in datasets.items():
        (output_directory / name).mkdir(parents=True)
        for path in paths[:EXAMPLE_COUNT]:
            (output_directory / name / path.name).symlink_to(path.resolve())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("runs", nargs="+", type=lambda path: open_store(Path(path)))
    parser.add_argument("--generations", nargs="+", type=lambda path: open_store(Path(path)))
    parser.add_argument(
        "--link-shown",
        dest="input_directory",
        type=Path,
        help="link example pictures from this directory, instead of writing the report",
    )
    arguments = parser.parse_args()
    if arguments.input_directory:
        link_examples(arguments.output_directory, arguments.input_directory, arguments.runs[0])
    else:
        write_report(arguments.output_directory, arguments.runs, arguments.generations)
