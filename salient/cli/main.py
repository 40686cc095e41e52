"""This module is the entry point of the `salient` command."""

import sys
from typing import Annotated

import typer

from salient._text import printable
from salient.cli.convert import convert
from salient.cli.infer import infer
from salient.cli.info import info
from salient.cli.profile import profile
from salient.cli.run import SETTINGS, run
from salient.cli.train import train
from salient.patching.script import Script
from salient.store.writing import provenance
from salient.training.memory import explain_out_of_memory, is_out_of_memory

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(context_settings=SETTINGS)(run)
app.command()(train)
app.command()(infer)
app.command()(profile)
app.command()(convert)
app.command()(info)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"salient {provenance()['salient']}")
        raise typer.Exit


@app.callback()
def _describe(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Fast mini-batch training of graph neural networks."""


def main() -> None:
    """Runs the command line, and prints the errors that a user can mend without a traceback."""
    scripts: list[Script] = []
    try:
        app(prog_name="salient", obj=scripts)
    except SystemExit:
        if not scripts:
            raise
    except (ValueError, OSError, MemoryError) as error:
        # These name a cause that the user can mend. Any other error keeps its traceback.
        print("Error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(1)
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        sys.exit(f"Error: {explain_out_of_memory(error)}")
    for script in scripts:
        script.run()
