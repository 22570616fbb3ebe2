"""The event detector, on synthetic scenes with known events."""

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from cliste_cli.synth.scenes import NUISANCES, SyntheticScene
from cliste_cli.video.controls import Controls
from cliste_cli.video.events.bounding_box import BoundingBox
from cliste_cli.video.events.detector import EventDetector

PHOTOGRAPHS = skimage.data.coffee(), skimage.data.chelsea()
BACKGROUND = PHOTOGRAPHS[0][100:220, 200:360]


def detect_events(frames, frame_rate=10):
    detector, results = None, []
    for index, frame in enumerate(frames):
        detector = detector or EventDetector(frame.shape[:2], Controls().threshold)
        results += detector.process_frame(frame, index, index / frame_rate)
    return [result.event for result in results + detector.flush()]


def draw_squares(*corners):
    """Return BACKGROUND with a dark 20×20 square at each (x, y) of `corners`."""
    frame = BACKGROUND.copy()
    for x, y in corners:
        frame[y : y + 20, max(round(x), 0) : max(round(x) + 20, 0)] = 12
    return frame


def get_event_box(event):
    return BoundingBox.from_xywh(event.x, event.y, event.width, event.height)


def get_time_spans(events):
    return np.array([(event.start, event.end) for event in events])


@pytest.mark.parametrize("nuisance", NUISANCES)
def test_nuisance_alone_causes_no_event(nuisance):
    scene = SyntheticScene(PHOTOGRAPHS, "nothing", [nuisance], frame_rate=5)
    assert detect_events(scene.iter_frames(), 5) == []


@pytest.mark.parametrize(
    ("scenario", "nuisance"),
    [
        *(("cross", nuisance) for nuisance in ("none", "infrared", "clock")),
        *[("creep", "cloud"), ("stop", "lamp"), ("pause", "exposure"), ("leave", "flicker")],
        *[("follow", "shake"), ("meet", "noise"), ("stop", "leaves"), ("drop", "shake")],
        ("drop", "infrared"),
    ],
)
def test_each_object_is_one_event_despite_nuisance(scenario, nuisance):
    scene = SyntheticScene(PHOTOGRAPHS, scenario, [nuisance])
    events = detect_events(scene.iter_frames())
    for event, expected in zip(events, scene.compute_ground_truth(), strict=True):
        assert get_event_box(event).compute_iou(BoundingBox(*expected.box)) > 0.5
        assert (event.start, event.end) == pytest.approx((expected.start, expected.end), abs=1)


@pytest.mark.parametrize("speed", [0.3, 1, 20])
def test_dark_object_is_detected_at_any_speed(speed):
    (event,) = detect_events(draw_squares((speed * (index - 5) - 20, 50)) for index in range(80))
    assert (event.x, event.y, event.height) == pytest.approx((0, 50, 20), abs=4)


def test_long_stop_separates_arrival_and_departure_events():
    positions = np.interp(np.arange(210) / 5, [0, 1, 3, 37, 39], [-20, -20, 70, 70, 160])
    events = detect_events((draw_squares((x, 50)) for x in positions), 5)
    assert get_time_spans(events) == pytest.approx(np.array([(1, 3), (37, 39)]), abs=0.45)


def test_two_objects_pausing_at_same_position_in_turn_are_two_events():
    times = [0, 1, 3, 23, 25, 25.01, 27, 29, 33, 35]
    waypoints = [-20, -20, 70, 70, 160, -20, -20, 70, 70, 160]
    positions = np.interp(np.arange(180) / 5, times, waypoints)
    events = detect_events((draw_squares((x, 50)) for x in positions), 5)
    assert get_time_spans(events) == pytest.approx(np.array([(1, 25), (27, 35)]), abs=0.45)


def test_large_timestamp_overlay_causes_no_event():
    def render_frame(index):
        image, font = Image.fromarray(PHOTOGRAPHS[0]).resize((480, 320)), ImageFont.load_default(24)
        text = f"2020-01-02 03:04:{16 + index // 10}"
        ImageDraw.Draw(image).text((8, 6), text, "white", font, stroke_width=1, stroke_fill="black")
        return np.array(image)

    assert detect_events(map(render_frame, range(60))) == []


def test_removed_object_is_an_event():
    (event,) = detect_events([draw_squares((70, 50))] * 30 + [BACKGROUND] * 60)
    assert event.start == pytest.approx(3, abs=0.25)
    assert (event.x, event.y, event.width, event.height) == pytest.approx((70, 50, 20, 20), abs=4)


def test_ghost_of_departed_object_does_not_merge_it_with_next_object():
    events = detect_events(
        draw_squares((8 * max(index - 5, 0) + 10, 50), (8 * (index - 36), 50))
        for index in range(70)
    )
    assert get_time_spans(events) == pytest.approx(np.array([(0.6, 2.3), (3.4, 5.5)]), abs=0.35)


def test_stationary_object_with_internal_motion_at_frame_edge_is_one_event():
    def render_frame(index):
        pixels = BACKGROUND.copy()
        left = round(np.interp(index, [5, 25, 90, 110], [-50, 60, 60, 160]))
        pixels[:80, max(left, 0) : max(left + 44, 0)] = 12
        pixels[30 + index % 2 * 6 :][:6, max(left + 8, 0) : max(left + 30, 0)] = 50
        return pixels

    (event,) = detect_events(map(render_frame, range(120)))
    assert (event.start, event.end) == pytest.approx((0.7, 10.9), abs=0.3)


def test_events_are_ordered_by_start_even_if_later_one_ends_first():
    first, second = detect_events(
        draw_squares((2 * index - 30, 10), (15 * (index - 20), 90)) for index in range(70)
    )
    assert first.start < second.start < second.end < first.end


def test_cut_is_one_event_and_causes_no_later_events():
    (event,) = detect_events([BACKGROUND] * 10 + [PHOTOGRAPHS[1][60:180, 100:260].copy()] * 20)
    assert (event.kind, event.first_frame, event.width, event.height) == ("cut", 10, 160, 120)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (3, 200), (45, 7), (30, 30)])
def test_tiny_blank_and_noise_frames_give_only_boxes_inside_the_frame(shape):
    noise = np.random.default_rng(0).integers(256, size=(6, *shape, 3), dtype=np.uint8)
    for event in detect_events([*np.zeros((2, *shape, 3), np.uint8), *noise]):
        assert get_event_box(event).is_within(BoundingBox(0, 0, *shape[::-1]))
