"""Plots of a codec's training: the PSNR, and the development metrics of a `continue` run."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from cliste_cli.continual.report import ContinualReport
from cliste_cli.formats.sheets.plots import create_figure, render_figure
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.store import Store

FIGURE_SIZE = 1360, 380  # width and height, in pixels
RETENTION_TITLES = {  # by `ContinualReport.retention`
    "MSE": "old memories: change in MSE, %",
    "drift": "old memories: drift, % of their estimated MSE",
}


def plot_training_curve(store: Store[Header]) -> Image.Image:
    """Return a plot of the array `training_psnr` in `store`, which has a value per 100 updates."""
    figure, psnr = create_figure(*FIGURE_SIZE), store.read_array("training_psnr")
    axes = figure.subplots()
    updates = np.minimum(100 * np.arange(1, len(psnr) + 1), store.provenance.options["steps"])
    axes.plot(updates, psnr, ".-")
    axes.set(title="training crops: mean PSNR, dB", xlabel="updates")
    return render_figure(figure)


def plot_continuation_curves(
    stores_by_method: Mapping[str, Sequence[Store[Header]]],
) -> Image.Image:
    """Return plots of the three development metrics against the number of updates.

    Each method in `stores_by_method` gets a colour, and each of its stores a line. The titles and
    the limit on the old memories' error, in percent, are those of the first store.
    """
    figure = create_figure(*FIGURE_SIZE)
    first_store = next(iter(stores_by_method.values()))[0]
    titles = {  # by field of `CurvePoint`
        "fresh_mse": "new pictures: MSE",
        "memory_change": RETENTION_TITLES[first_store.parse_attributes(ContinualReport).retention],
        "drift_mse": "old renderings: drift, MSE",
    }
    all_axes = figure.subplots(1, 3)
    _, retention_axes, drift_axes = all_axes
    retention_axes.set_yscale("symlog", linthresh=2)
    drift_axes.set_yscale("symlog", linthresh=1e-6)
    for axes, (metric, title) in zip(all_axes, titles.items(), strict=True):
        axes.set(title=title, xlabel="updates")
        for method_index, (method, stores) in enumerate(stores_by_method.items()):
            for run_index, store in enumerate(stores):
                curve = store.parse_attributes(ContinualReport).curves
                points = np.array([[point.step, getattr(point, metric)] for point in curve], float)
                label = None if run_index else method
                axes.plot(*points.T, ".-", color=f"C{method_index}", label=label)
    limit = first_store.provenance.options["limits"]["loss"]
    retention_axes.axhline(limit, color="black", linestyle="--", linewidth=1, label=f"+{limit:g}%")
    retention_axes.yaxis.set_major_formatter("{x:g}")
    retention_axes.legend()
    return render_figure(figure)
