"""A numeric flag and its Python parameter accept the same values."""

import inspect
from dataclasses import is_dataclass
from typing import Annotated, get_args, get_origin

import pytest
from typer.main import get_command

from cliste_cli import api
from cliste_cli.commands.app import build_app
from cliste_cli.commands.manual import iter_leaf_commands

API_BY_COMMAND = {
    "atoms-learn": [api.learn_atoms],
    "bind": [api.bind_latents],
    "bundle": [api.bundle_pictures],
    "complete": [api.complete],
    "continue": [api.continue_, api.Limits],
    "cue-retrieve": [api.search],
    "encode": [api.encode],
    "predict-video": [api.predict_video, api.Controls],
    "readback": [api.readback],
    "score": [api.score],
    "sheet": [api.sheet],
    "sync": [api.sync],
    "synth cues": [api.synth_cues, api.Damage],
    "synth plain": [api.synth_plain],
    "synth room": [api.Room],
    "synth text": [api.synth_text],
    "synth worlds": [api.synth_worlds],
    "train": [api.train],
}
KEYWORD_BY_FLAG = {
    "memory_rate": "memory",
    "min_gain": "gain",
    "max_loss": "loss",
    "max_retrieval_loss": "retrieval",
}
COMMANDS = {
    name.removeprefix("cliste "): leaf
    for name, leaf in iter_leaf_commands(get_command(build_app()))
}


def get_annotations(function):
    return {
        name: value.annotation for name, value in inspect.signature(function).parameters.items()
    }


@pytest.mark.parametrize("command_name", API_BY_COMMAND)
def test_each_numeric_flag_has_the_range_of_its_keyword(command_name):
    annotations = {}
    for function in [*API_BY_COMMAND[command_name], api.PictureOptions]:
        annotations |= get_annotations(function)
    flags = [flag for flag in COMMANDS[command_name].params if flag.min is not None]
    flag_bounds = {flag.name: (flag.min, flag.max) for flag in flags}
    del flag_bounds["threads"]
    assert flag_bounds
    for name, expected in flag_bounds.items():
        _, bounds = get_args(annotations[KEYWORD_BY_FLAG.get(name, name)])
        assert (bounds["min"], bounds.get("max")) == expected, name


def test_every_numeric_keyword_declares_a_range():
    exports = [getattr(api, name) for name in api.__all__]
    validated = [export for export in exports if hasattr(export, "__wrapped__")]
    options = [export for export in exports if is_dataclass(export) and export is not api.Shard]
    assert api.create in validated and api.Controls in options
    unbounded = [
        (function.__name__, name)
        for function in [*validated, *options, api.VisualMemory.search]
        for name, annotation in get_annotations(function).items()
        if get_origin(annotation) is not Annotated
        and any(member in (int, float) for member in (annotation, *get_args(annotation)))
    ]
    assert unbounded == []


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"top": 0}, "top=0: must be an integer from 1 to 1000"),
        ({"top": 1001}, "top=1001: must be an integer from 1 to 1000"),
        ({"top": 1.5}, "top=1.5: must be an integer from 1 to 1000"),
        ({"max_scale": float("inf")}, "max_scale=inf: must be a number of 1 or more"),
        ({"reading": api.PictureOptions(bits=7)}, "bits=7: must be an integer from 8 to 16"),
    ],
)
def test_value_out_of_range_is_rejected_with_the_bounds(keywords, message):
    with pytest.raises(api.InputError, match=message):
        api.search("cue.png", "memory.zarr", **keywords)
