"""`help()` describes every public name, and each of its arguments."""

import importlib.metadata
import inspect
import re

import pytest

import salient
from salient.serving.run import Run
from tests.training.runs import cli

NAMES = [
    getattr(module, name)
    for module in (salient, salient.loader, salient.nn)
    for name in module.__all__
]
METHODS = [
    getattr(kind, name)
    for kind in (*filter(inspect.isclass, NAMES), Run)
    for name in dir(kind)
    if not name.startswith("_")
    and inspect.isroutine(getattr(kind, name))
    and (getattr(getattr(kind, name), "__module__", None) or "").startswith("salient")
]


def arguments_of(item):
    return inspect.signature(item).parameters.keys() - {"self"}


@pytest.mark.parametrize("item", list(filter(callable, NAMES)), ids=lambda item: item.__name__)
def test_each_argument_has_an_entry(item):
    listed = item.__doc__.partition("Args:")[2]
    entries = " ".join(re.findall(r"(?m)^\s*((?:\w+,\s+)*\w+):", listed))
    assert set(re.findall(r"\w+", entries)) & arguments_of(item) == arguments_of(item)


@pytest.mark.parametrize("method", dict.fromkeys(METHODS), ids=lambda method: method.__qualname__)
def test_a_method_speaks_of_each_argument(method):
    assert method.__doc__
    assert {name for name in arguments_of(method) if name not in method.__doc__} == set()


def test_the_command_tells_its_version():
    assert cli("--version") == f"salient {importlib.metadata.version('salient-gnn')}\n"
