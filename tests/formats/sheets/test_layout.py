"""The gains at which a sheet draws error panels."""

from PIL import Image

from cliste_cli.formats.sheets.layout import make_error_panels


def list_error_labels(*error_levels):
    """Return the error panels' labels for results "a" and "b" that have these uniform errors."""
    original, *results = (Image.new("RGB", (8, 8), (level,) * 3) for level in (0, *error_levels))
    return [panel.label for panel in make_error_panels(original, results, "ab"[: len(results)])]


def test_bright_error_is_drawn_only_at_the_base_gain():
    assert list_error_labels(100) == ["a: error × 4"]


def test_dark_error_adds_a_higher_gain_even_beside_a_bright_one():
    expected = ["a: error × 4", "b: error × 4", "a: error × 32", "b: error × 32"]
    assert list_error_labels(100, 6) == expected
