"""Selecting pictures by exact name, by name as printed in a row, or by shell pattern."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from cliste_cli.errors import InputError
from cliste_cli.formats.batch.rows import format_cell


def match_name_patterns(names: Iterable[str], patterns: Iterable[str]) -> dict[str, set[str]]:
    """Return the set of `names` that each of `patterns` matches.

    A pattern that equals a name, or its printed form, matches only that, even if it has wildcards.
    Raises `InputError` if it is one name and also the printed form of another.
    """
    known_names = set(names)
    names_by_printed_form = {format_cell(name): name for name in known_names}
    matches = {}
    for pattern in patterns:
        exact_matches = {pattern, names_by_printed_form.get(pattern, pattern)} & known_names
        if len(exact_matches) > 1:
            raise InputError(
                f"{pattern}: is ambiguous: it is one picture's name and the printed form of another"
            )
        matches[pattern] = exact_matches or {
            name for name in known_names if fnmatchcase(name, pattern)
        }
    return matches
