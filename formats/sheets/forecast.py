"""The sheet of a forecast store: event timelines, metrics over time, weights and saved frames."""

from collections.abc import Iterator
from itertools import groupby, islice

import numpy as np
from matplotlib.axes import Axes
from PIL import Image

from cliste_cli.formats.batch.rows import format_count
from cliste_cli.formats.sheets.forecast_events import THUMBNAILS_PER_ROW, draw_timeline
from cliste_cli.formats.sheets.forecast_panels import render_heatmap
from cliste_cli.formats.sheets.layout import (
    BACKGROUND_COLOUR,
    Panel,
    SheetOptions,
    draw_grid,
    fit_to_square,
    make_text_panel,
    stack_images,
)
from cliste_cli.formats.sheets.plots import create_figure, render_figure
from cliste_cli.formats.storage.arrays import Array
from cliste_cli.formats.storage.store import Store
from cliste_cli.formats.stores.forecast_store import FRAME_COLUMNS, ForecastHeader, read_events

TIMELINE_ROWS_PER_ITEM = 2  # timeline rows for each unit of --count
# A longer series is averaged down to this many points. It also limits the shaded events.
MAX_PLOT_POINTS = 1500
MESSAGE_WIDTH = 600  # pixels


def draw_sheet(store: Store[ForecastHeader], options: SheetOptions) -> Image.Image:
    """Return the timelines of `store`, then its metrics and saved frames if it has any.

    `options.item_count` limits the timeline rows and sets the number of frames.
    """
    sections = [*_iter_timelines(store, TIMELINE_ROWS_PER_ITEM * options.item_count)]
    if store.header.weights:
        sections.append(_plot_model(store))
    if store.header.saved:
        sections.append(_draw_saved_frames(store, options))
    return stack_images(sections)


def _iter_timelines(store: Store[ForecastHeader], max_row_count: int) -> Iterator[Image.Image]:
    """Yield timeline rows for the videos that have events, then a count of what is left out."""
    remaining_videos = {video.name: video for video in store.header.video_summaries}
    remaining_event_count = store.header.events
    remaining_row_count = max_row_count
    for video_name, group in groupby(read_events(store), lambda event: event.video_name):
        events, video = list(group), remaining_videos.pop(video_name)
        # Format version 1 has no thumbnails, so one row holds all the events.
        events_per_row = THUMBNAILS_PER_ROW if events[0].thumbnail else len(events)
        for start in range(0, len(events), events_per_row)[:remaining_row_count]:
            event_indices = range(len(events))[start : start + events_per_row]
            yield draw_timeline(video, events, event_indices)
            remaining_event_count -= len(event_indices)
            remaining_row_count -= 1
        if not remaining_row_count:
            break
    if remaining_event_count:
        message = f"{format_count(remaining_event_count, 'more event')}; raise --count to see them"
        yield draw_grid([[make_text_panel(message, MESSAGE_WIDTH)]])
    elif remaining_videos:
        noun = "other video" if store.header.events else "video"
        message = f"no event in {format_count(len(remaining_videos), noun)}"
        yield draw_grid([[make_text_panel(message, MESSAGE_WIDTH)]])


def _plot_model(store: Store[ForecastHeader]) -> Image.Image:
    """Return a figure with the metrics over time on the left and the final weights on the right."""
    figure = create_figure(1400, 720)
    grid = figure.add_gridspec(1, 2, width_ratios=[3, 2])
    left = figure.add_subfigure(grid[0], facecolor=BACKGROUND_COLOUR)
    right = figure.add_subfigure(grid[1], facecolor=BACKGROUND_COLOUR)
    _plot_metrics(left.subplots(4, sharex=True).tolist(), store)
    _plot_weights(right.subplots(), store.header.weights)
    return render_figure(figure)


def _plot_metrics(all_axes: list[Axes], store: Store[ForecastHeader]) -> None:
    """Plot the errors, skill, belief gain and noise floor, and gaze on the four `all_axes`.

    The videos are concatenated in time. Duplicate and unpredicted frames are omitted.
    """
    header = store.header
    columns = {name: store.read_array(name) for name in FRAME_COLUMNS}
    time_offsets = {}  # video name → seconds to add to its times
    end_time = header.video_summaries[0].start
    for video in header.video_summaries:
        time_offsets[video.name] = end_time - video.start
        end_time = end_time + video.end - video.start
    frame_counts = [video.frames for video in header.video_summaries]
    columns["time"] = columns["time"] + np.repeat([*time_offsets.values()], frame_counts)
    is_scored = ~columns["duplicate"] & np.isfinite(columns["model_error"])
    series = {name: _downsample_series(values[is_scored]) for name, values in columns.items()}
    times = series["time"]
    error_axes, skill_axes, belief_axes, gaze_axes = all_axes
    skill_text = "" if header.skill is None else f", skill {header.skill:.1%}"
    error_axes.set_title(
        f"{header.model} model, {header.frames} frames{skill_text}; events are shaded"
    )
    for name, label in [("copy_error", "copying"), ("model_error", "model")]:
        error_axes.plot(times, np.maximum(series[name], 1e-9), label=label)
    error_axes.set(ylabel="MSE", yscale="log" if is_scored.any() else "linear")
    with np.errstate(divide="ignore", invalid="ignore"):
        skills = np.maximum(1 - series["model_error"] / series["copy_error"], -1)
        skill_axes.plot(times, skills, "C2")
    skill_axes.axhline(0, color="grey", linewidth=0.5)
    skill_axes.set(ylabel="skill", ylim=(-1.05, 1.05))
    belief_axes.plot(times, series["gain"], "C4", label="mean gain")
    belief_axes.plot(times, 10 * series["noise_floor"], "C5", label="noise floor × 10")
    belief_axes.set(ylabel="belief", ylim=(0, None))
    for coordinate, colour in [("x", "C9"), ("y", "C6")]:
        gaze_axes.plot(times, series[f"gaze_{coordinate}"], colour, label=coordinate)
    gaze_axes.set(ylabel="gaze, pixels", xlabel="seconds")
    for video_event in islice(read_events(store), MAX_PLOT_POINTS):
        event = video_event.event
        span = np.add([event.start, event.end], time_offsets[video_event.video_name])
        error_axes.axvspan(*span, color="#f6d5d5", zorder=0)
    for axes in (error_axes, belief_axes, gaze_axes):
        axes.legend(loc="upper right", ncols=2, fontsize=8)


def _downsample_series(values: Array) -> Array:
    if len(values) <= MAX_PLOT_POINTS:
        return values
    return np.array([chunk.mean() for chunk in np.array_split(values, MAX_PLOT_POINTS)])


def _plot_weights(axes: Axes, weights: dict[str, dict[str, float]]) -> None:
    """Draw `weights` as a heatmap with a row for each term and a column for each condition."""
    conditions = list(next(iter(weights.values())))
    table = np.array([[row.get(name, np.nan) for name in conditions] for row in weights.values()])
    limit = max(np.nanmax(abs(table)), 1e-6)
    axes.imshow(table, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    for (row, column), weight in np.ndenumerate(table):
        if np.isfinite(weight):
            colour = "white" if abs(weight) > 0.6 * limit else "black"
            axes.text(column, row, f"{weight:.2f}", color=colour, size=7, ha="center", va="center")
    axes.set_xticks(range(len(conditions)), conditions, rotation=60, ha="right", size=8)
    axes.set_yticks(range(len(weights)), list(weights), size=8)
    axes.set_title("weights at the end")


def _draw_saved_frames(store: Store[ForecastHeader], options: SheetOptions) -> Image.Image:
    """Return a grid with a row for each saved array: evenly spaced frames, ending with the last."""
    frame_count, column_count = store.header.frames, options.item_count
    positions = (frame_count * (column + 1) // column_count for column in range(column_count))
    frame_indices = sorted({min(position, frame_count - 1) for position in positions})
    rows = []
    for name in store.header.saved:
        array, panels = store.open_array(name), []
        for index in frame_indices:
            pixels = array.read(index, index + 1)[0]
            image = Image.fromarray(render_heatmap(pixels) if name == "surprise" else pixels)
            panels.append(Panel(fit_to_square(image, options.panel_size), f"{name} {index}"))
        rows.append(panels)
    return draw_grid(rows)
