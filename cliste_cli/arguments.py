"""Validates the Python API's arguments against their annotations, as typer does for flags."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from math import inf, isfinite
from numbers import Integral, Real
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cliste_cli.errors import InputError
from cliste_cli.ranges import Range


def validate_arguments[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Return `function`, wrapped to raise `InputError` for a value that its annotation excludes.

    It checks numbers against their `Range`, strings against their `Literal`, and the fields of
    dataclass arguments likewise.
    """
    signature = inspect.signature(function)

    @functools.wraps(function)
    def validate_and_call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _validate_value(name, value, signature.parameters[name].annotation)
        return function(*args, **kwargs)

    return validate_and_call


def _validate_value(name: str, value: Any, annotation: Any) -> None:
    bounds = None
    if get_origin(annotation) is Annotated:
        annotation, bounds = get_args(annotation)
    types = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    literals = (member for member in types if get_origin(member) is Literal)
    choices = [choice for literal in literals for choice in get_args(literal)]
    if (value is None and type(None) in types) or (isinstance(value, str) and value in choices):
        return
    if bounds:
        _validate_number(name, value, bounds, is_integer=float not in types)
    elif choices:
        raise InputError(f"{name}={value!r}: must be one of {', '.join(choices)}")
    elif is_dataclass(value) and type(value) in types:
        for field in fields(value):
            _validate_value(field.name, getattr(value, field.name), field.type)


def _validate_number(name: str, value: Any, bounds: Range, is_integer: bool) -> None:
    minimum, maximum = bounds["min"], bounds.get("max", inf)
    is_number = isinstance(value, Integral if is_integer else Real)
    if not (is_number and isfinite(value) and minimum <= value <= maximum):
        expected_type = "an integer" if is_integer else "a number"
        limits = f"from {minimum} to {maximum}" if maximum < inf else f"of {minimum} or more"
        raise InputError(f"{name}={value!r}: must be {expected_type} {limits}")
