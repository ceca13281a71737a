"""The Typer application, and the table of its commands."""

import io
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from types import FrameType
from typing import Annotated

import typer

from foreplan.cli.commands import (
    approve,
    ask,
    chat,
    library,
    run,
    runs,
    serve_mcp,
    solve,
    ui,
    worker,
)
from foreplan.cli.commands.eval import eval_command
from foreplan.cli.help import SectionedCommand, SectionedGroup
from foreplan.cli.option_groups import expand_option_groups

_HELP = """Turn a goal into a readable plan, check it, and run it concurrently.

\b
Give it a goal, and a file of Python functions that are marked with @tool:
  foreplan run "How warm is Oslo?" --tools tools.py
"""
_EPILOG = """`foreplan COMMAND --help` shows a command's examples and options. [$NAME] after an
option is an environment variable that also sets it.

Exit codes: 0 success, 1 failed or cancelled, 2 invalid input, 3 waiting.
"""

# In the sections and the order of `--help`. A function's docstring is the command's help text.
_COMMANDS: dict[str, dict[str, Callable[..., None]]] = {
    "Start here": {
        "run": run.run,
        "show": runs.show,
        "approve": approve.approve,
        "resume": approve.resume,
        "ui": ui.ui,
    },
    "Work with plans": {
        "plan": run.plan,
        "check": run.check,
        "exec": run.execute,
        "save": library.save,
        "plans": library.plans,
    },
    "Reply to a waiting run": {
        "skip": approve.skip,
        "reject": approve.reject,
        "answer": approve.answer,
        "settle": approve.settle,
        "signal": approve.signal,
    },
    "Manage runs": {
        "runs": runs.runs,
        "events": runs.events,
        "cancel": approve.cancel,
        "undo": approve.undo,
        "backup": runs.backup,
        "prune": runs.prune,
    },
    "Serve and test an agent": {
        "chat": chat.chat,
        "start": worker.start,
        "wait": worker.wait,
        "worker": worker.worker,
        "serve-mcp": serve_mcp.serve_mcp,
        "eval": eval_command,
    },
    "Answer questions and solve PDDL": {
        "ask": ask.ask,
        "cross-check": ask.cross_check,
        "solve": solve.solve,
        "validate": solve.validate,
    },
}

app = typer.Typer(
    cls=SectionedGroup,
    help=_HELP,
    epilog=_EPILOG,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for section, commands in _COMMANDS.items():
    for name, command in commands.items():
        settings = {"ignore_unknown_options": name in ("answer", "signal")}  # -5 is a value
        app.command(name, cls=SectionedCommand, rich_help_panel=section, context_settings=settings)(
            expand_option_groups(command)
        )


def main() -> None:
    """Set up the standard streams and signals, and run the command in `sys.argv`."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _handle_as_sigint)
    app(prog_name="foreplan")


def _handle_as_sigint(number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"foreplan {version('foreplan')}")
        raise typer.Exit


@app.callback()
def _global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass
