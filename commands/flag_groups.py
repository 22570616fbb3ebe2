"""Flag groups, which map several flags to one dataclass parameter of a command."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, get_args


class FlagGroup(dict[str, Any]):
    """Maps a dataclass's fields to the annotations of their flags.

    It is used as `Annotated[PictureOptions, FlagGroup(prefix=Prefix, …)]`. Each flag has its
    field's name and default.
    """


def expand_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` for typer, with one parameter for each flag of a group."""
    groups, parameters = {}, []
    for parameter in inspect.signature(command).parameters.values():
        match get_args(parameter.annotation):
            case options_class, FlagGroup() as flags:
                groups[parameter.name] = options_class, flags
                parameters += [
                    parameter.replace(
                        name=name, default=getattr(options_class, name), annotation=flag
                    )
                    for name, flag in flags.items()
                ]
            case _:
                parameters.append(parameter)

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        for name, (options_class, flags) in groups.items():
            arguments[name] = options_class(**{flag: arguments.pop(flag) for flag in flags})
        command(**arguments)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command
