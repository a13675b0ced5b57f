"""The `riskfit` command. It is the only code that prints. Heavy imports wait until a command runs."""

from __future__ import annotations

import os
import sys
import warnings

import typer

from riskfit import __version__
from riskfit.cli import compare, fit, lab, plan, predict, select
from riskfit.errors import RiskfitError, RiskfitWarning, inert

app = typer.Typer(
    help="Fit any loss once, and get intervals, new-data risk, model size and the value of more data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (fit, predict, compare, select, plan, lab):
    app.command(module.__name__.rpartition(".")[2])(module.command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"riskfit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    """Nothing to do: the callback only carries --version."""


def main(arguments: list[str] | None = None) -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", RiskfitWarning)
            warnings.showwarning = lambda message, *_, **__: print(f"Note: {inert(str(message))}", file=sys.stderr)
            try:
                app(arguments, prog_name="riskfit")
            finally:
                sys.stdout.flush()  # so that a failure shows here, and not as Python exits
    except RiskfitError as error:
        print(f"Error: {inert(str(error))}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("Error: there is not enough memory. Use fewer columns, or --stream.", file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # files have their own messages, so this is the standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # there the reader, such as `head`, has seen enough
            print(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror or error}.", file=sys.stderr)
            sys.exit(2)
