"""SHA-256 digests of values and files."""

import hashlib
import json
from pathlib import Path

from cliste_cli.errors import attach_filename_to_errors


def compute_digest(value: object) -> str:
    """Return the first 16 hex digits of the SHA-256 of `value`: bytes, or any JSON value."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:16]


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of the file at `path`, as 64 hex digits."""
    with attach_filename_to_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
