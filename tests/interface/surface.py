"""The public interface as it is now. Running this module rewrites `pinned.txt` to match."""

import dataclasses
import inspect
from pathlib import Path

import typer

import salient
from salient.cli.main import app
from salient.nn.layer_blocks import Block
from salient.patching.api import Patch
from salient.pipeline.stats import LoaderStats
from salient.serving.run import Run
from salient.training.config import Config
from salient.training.config_file import flatten

PINNED = Path(__file__).with_name("pinned.txt")
COMMANDS = typer.main.get_command(app).commands
# Not private by name, but there only for torch and PyG.
_INHERITED = {"check_worker_number_rationality", "dataset", "input_data", "node_sampler"}


def surface():
    """The parts of each public thing, in order. A part's default follows ` = `."""
    parts = {
        f"{module.__name__}.{name}": _arguments(value) + _members(value)
        for module in (salient, salient.loader, salient.nn)
        for name in module.__all__
        if not inspect.ismodule(value := getattr(module, name))
        and (module is salient or value is not getattr(salient, name, None))
    }
    # Users get these without importing them.
    parts["salient.blocks"] += [f".{name}" for name in Block._fields]
    parts["salient.load_run"] += _members(Run)
    parts["salient.patch"] += _members(Patch)
    parts["loader.stats"] = _members(LoaderStats)
    parts |= {f"salient {name}": list(_flags(command)) for name, command in COMMANDS.items()}
    parts["CONFIG"] = [f"{key} = {value!r}" for key, value in flatten(Config()).items()]
    return parts


def as_text(parts):
    sections = ("\n    ".join([name, *entries]) for name, entries in parts.items())
    return "\n\n".join(sections) + "\n"


def _arguments(function):
    arguments = []
    for each in inspect.signature(function).parameters.values():
        if each.kind is each.KEYWORD_ONLY and "*" not in arguments:
            arguments.append("*")
        name = str(each.replace(annotation=each.empty, default=each.empty))
        arguments.append(name if each.default is each.empty else f"{name} = {each.default!r}")
    return [argument for argument in arguments if argument != "self"]


def _members(kind):
    """Those that this package defines, but for the ones that only keep an argument."""
    names = {
        name
        for base in getattr(kind, "__mro__", ())
        if base.__module__.startswith("salient.")
        for name in (*vars(base), *inspect.get_annotations(base))
        if not name.startswith("_")
    }
    if not dataclasses.is_dataclass(kind):
        names -= {*_INHERITED, *inspect.signature(kind).parameters}
    return [f".{name}{_call(getattr(kind, name, None))}" for name in sorted(names)]


def _call(member):
    if not (inspect.isroutine(member) and callable(member)):
        return ""
    return f"({', '.join(_arguments(member)).replace(' = ', '=')})"


def _flags(command):
    for each in command.params:
        if each.param_type_name == "argument":
            yield each.metavar or each.name.upper()
        else:
            for flag in (*each.opts, *each.secondary_opts):
                yield flag if each.is_flag else f"{flag} = {each.default!r}"


if __name__ == "__main__":
    PINNED.write_text(as_text(surface()))
