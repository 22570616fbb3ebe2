"""Paths of the fonts for generated text and sheets. matplotlib ships these fonts."""

from pathlib import Path

import matplotlib

FONT_DIRECTORY = Path(matplotlib.get_data_path()) / "fonts" / "ttf"
LABEL_FONT_PATH = str(FONT_DIRECTORY / "DejaVuSans.ttf")
TEXT_FONT_PATHS = [
    str(FONT_DIRECTORY / f"{name}.ttf")
    for name in (
        *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSerif"),
        *("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic", "cmr10", "cmss10", "cmtt10"),
    )
]
