"""Programs and scripts that follow the manual of release 0.2.0 can still make the same calls."""

import inspect
import tomllib
from functools import reduce
from importlib import import_module
from inspect import Parameter
from operator import attrgetter, getitem
from pathlib import Path

import pytest

import standwise
from standwise.cli.app import app

RELEASED = tomllib.loads(Path(__file__).with_name("interface-0.2.0.toml").read_text("utf-8"))
NAMES = [(module, name) for module, names in RELEASED["modules"].items() for name in names]

WITHDRAWN = {"TreeLists.draw": {"class_width_cm"}}
"""Parameters that were removed on purpose. Each needs an upgrade step in the changelog."""


def broken_calls(function, released, withdrawn=()):
    """Return the ways in which calls that suited the ``released`` parameters would now go wrong."""
    current = dict(inspect.signature(function).parameters)
    current.pop("self", None)
    entries = [entry for entry in released.replace(",", " ").split() if entry[:2] != "**"]
    entries = [entry for entry in entries if entry.rstrip("=") not in withdrawn]
    names = [entry.rstrip("=") for entry in entries]

    faults = [f"{name} is gone" for name in names if name != "*" and name not in current]
    by_position = names[: names.index("*")] if "*" in names else names
    now_by_position = [
        name
        for name, parameter in current.items()
        if parameter.kind == Parameter.POSITIONAL_OR_KEYWORD
    ]
    if now_by_position[: len(by_position)] != by_position:
        faults.append("the order has changed")
    for name, parameter in current.items():
        is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        if parameter.default is Parameter.empty and not is_variadic and name not in entries:
            faults.append(f"{name} is now required")
    takes_any_keyword = any(
        parameter.kind == Parameter.VAR_KEYWORD for parameter in current.values()
    )
    if "**" in released and not takes_any_keyword:
        faults.append("further keywords are refused")
    return faults


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_a_released_name_is_imported_and_called_as_before(module, name):
    current = attrgetter(name)(import_module(module))
    released = RELEASED["modules"][module][name]
    if isinstance(released, str):
        assert broken_calls(current, released, WITHDRAWN.get(name, ())) == []


def test_a_star_import_gives_every_released_name():
    released = {name for name in RELEASED["modules"]["standwise"] if "." not in name}
    assert released <= set(standwise.__all__)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_released_command_keeps_its_arguments_and_options(command):
    arguments = reduce(getitem, command.split(), app).assemble_argument_collection()
    current = {name for argument in arguments for name in argument.names}
    assert set(RELEASED["commands"][command].split()) <= current


@pytest.mark.parametrize(
    ("function", "faults"),
    [
        (lambda plots, k=1, added=2, *, seed=0: None, []),
        (lambda plots, k=1, *, random_state=0: None, ["seed is gone"]),
        (lambda plots, added=2, k=1, *, seed=0: None, ["the order has changed"]),
        (lambda plots, *, k=1, seed=0: None, ["the order has changed"]),
        (lambda plots, k, *, seed=0: None, ["k is now required"]),
        (lambda plots, k=1, *, added, seed=0: None, ["added is now required"]),
    ],
)
def test_a_change_that_breaks_calls_is_recognised(function, faults):
    assert broken_calls(function, "plots, k=, *, seed=") == faults
