"""This module implements `salient run`."""

from pathlib import Path
from typing import Annotated

import typer

from salient.patching.script import Script

# Every argument after the script's name goes to the script, `--help` included.
SETTINGS = {"allow_interspersed_args": False}


def run(
    context: typer.Context,
    script: Annotated[str, typer.Argument(help="A Python script that uses PyG.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(help="The script's own arguments.")
    ] = None,
    no_models: Annotated[
        bool, typer.Option("--no-models", help="Replace the loaders, and leave the models alone.")
    ] = False,
) -> None:
    """Run a PyG script, unedited, with salient's loaders and with its models accelerated."""
    if not Path(script).is_file():
        raise FileNotFoundError(f"There is no script named {script}.")
    # `main` runs it once the command line's own handling of errors and of Ctrl-C has ended.
    context.ensure_object(list).append(Script(script, arguments or [], not no_models))
