"""The registry of sheets by store kind. A kind's module is imported only when it is drawn."""

from importlib import import_module

from PIL import Image

from cliste_cli.errors import InputError
from cliste_cli.formats.sheets.layout import SheetOptions
from cliste_cli.formats.storage.header import Header
from cliste_cli.formats.storage.store import Store

# Store kind → the module in this package whose `draw_sheet(store, options)` returns its sheet.
SHEET_MODULES_BY_KIND = {
    "latents": "pictures",
    "memory": "pictures",
    "hits": "hits",
    "copies": "copies",
    "forecast": "forecast",
    "codec": "codec",
    "study": "codec",
    "atoms": "atoms",
}


def draw_store_sheet(store: Store[Header], options: SheetOptions) -> Image.Image:
    """Return the sheet that the module for the kind of `store` draws with `options`."""
    if store.kind not in SHEET_MODULES_BY_KIND:
        raise InputError(f"{store.path}: a {store.kind} store has no sheet; info describes it")
    module = import_module(f"{__package__}.{SHEET_MODULES_BY_KIND[store.kind]}")
    sheet: Image.Image = module.draw_sheet(store, options)
    return sheet
