"""A video's timeline: a bar for each event, and thumbnails joined by lines to their bars."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import ConnectionPatch
from matplotlib.ticker import FuncFormatter
from PIL import Image

from cliste_cli.errors import DamageError
from cliste_cli.formats.batch.rows import escape_control_characters, format_count
from cliste_cli.formats.sheets.plots import create_figure, render_figure
from cliste_cli.formats.stores.forecast_events import VideoEvent
from cliste_cli.formats.stores.forecast_store import VideoSummary

FIGURE_WIDTH = 1400  # pixels
THUMBNAIL_ROW_HEIGHT = 215  # pixels
TIMELINE_HEIGHT = 125  # pixels
THUMBNAILS_PER_ROW = 6
LANE_COUNT = 4  # rows of bars; overlapping events share a lane only if none is free
MAX_TITLE_NAME_LENGTH = 120  # characters; a longer video name is truncated at the start


def draw_timeline(
    video: VideoSummary, events: Sequence[VideoEvent], event_indices: range
) -> Image.Image:
    """Return a timeline of all the `events` of `video`, with those at `event_indices` highlighted.

    Their thumbnails are drawn above it, so at most `THUMBNAILS_PER_ROW` of them may have one.
    Cuts are red whether highlighted or not.
    """
    thumbnail_indices = [index for index in event_indices if events[index].thumbnail]
    height = TIMELINE_HEIGHT + THUMBNAIL_ROW_HEIGHT * bool(thumbnail_indices)
    figure = create_figure(FIGURE_WIDTH, height)
    grid = figure.add_gridspec(
        2, THUMBNAILS_PER_ROW, height_ratios=[2.6 if thumbnail_indices else 0.01, 1]
    )
    timeline_axes = figure.add_subplot(grid[1, :])
    # The name is empty in format version 1.
    video_name = escape_control_characters(video.name)[-MAX_TITLE_NAME_LENGTH:]
    title = f"{video_name}: {format_count(len(events), 'event')}".removeprefix(": ")
    figure.suptitle(title, x=0.005, ha="left", size=11, parse_math=False)
    lanes = _draw_bars(timeline_axes, video, events, event_indices)
    for column, index in enumerate(thumbnail_indices):
        event, axes = events[index].event, figure.add_subplot(grid[0, column])
        axes.imshow(_decode_thumbnail(events[index]))
        duration_text = "cut" if event.kind == "cut" else f"{event.end - event.start:.1f} s"
        axes.set_title(f"{index + 1}   {format_timestamp(event.start)}   {duration_text}", size=9)
        axes.set_axis_off()
        bar_centre = (event.start + event.end) / 2, lanes[index]
        connector = ConnectionPatch(
            (0.5, 0), bar_centre, axes.transAxes, timeline_axes.transData, color="grey"
        )
        connector.set_in_layout(False)
        figure.add_artist(connector)
    return render_figure(figure)


def format_timestamp(seconds: float) -> str:
    """Return `seconds` as M:SS.S, or from one hour as H:MM:SS.S."""
    minutes, tenths = divmod(round(10 * abs(seconds)), 600)
    hours_and_minutes = f"{minutes // 60}:{minutes % 60:02d}" if minutes >= 60 else minutes
    return f"{'−' if seconds < 0 else ''}{hours_and_minutes}:{tenths / 10:04.1f}"


def _draw_bars(
    axes: Axes, video: VideoSummary, video_events: Sequence[VideoEvent], highlighted_indices: range
) -> list[int]:
    """Draw a bar for each event on `axes`, and return each event's lane."""
    events = [video_event.event for video_event in video_events]
    lane_end_times = [-np.inf] * LANE_COUNT
    lanes = []
    for event in events:
        free_lanes = (lane for lane, end in enumerate(lane_end_times) if end < event.start)
        lanes.append(next(free_lanes, int(np.argmin(lane_end_times))))
        lane_end_times[lanes[-1]] = event.end
    colours = [
        "C3" if event.kind == "cut" else "C0" if index in highlighted_indices else "#a8bccb"
        for index, event in enumerate(events)
    ]
    starts, ends = [event.start for event in events], [event.end for event in events]
    axes.hlines(lanes, starts, ends, colours or None, linewidth=7)
    axes.scatter(starts, lanes, 50, colours or None, marker="|")  # shows zero-length events too
    if video.end > video.start:
        axes.set_xlim(video.start, video.end)
    axes.set(ylim=(LANE_COUNT - 0.3, -0.7), yticks=[])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda seconds, _: format_timestamp(seconds)))
    return lanes


def _decode_thumbnail(video_event: VideoEvent) -> Image.Image:
    try:
        return Image.open(BytesIO(video_event.thumbnail), formats=["JPEG"]).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise DamageError(
            f"{video_event.video_name}: the thumbnail of the event at "
            f"{format_timestamp(video_event.event.start)} is not a valid JPEG"
        ) from error
