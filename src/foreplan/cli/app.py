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
from foreplan.cli.option_groups import expand_option_groups

app = typer.Typer(
    help="Turn a goal into a readable plan, check it, and run it concurrently.",
    epilog="Exit codes: 0 success, 1 failed or cancelled, 2 invalid input, 3 waiting.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# In the order of `--help`. A function's docstring is the command's help text.
_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run.run,
    "chat": chat.chat,
    "plan": run.plan,
    "check": run.check,
    "exec": run.execute,
    "start": worker.start,
    "wait": worker.wait,
    "save": library.save,
    "plans": library.plans,
    "ask": ask.ask,
    "cross-check": ask.cross_check,
    "solve": solve.solve,
    "validate": solve.validate,
    "runs": runs.runs,
    "show": runs.show,
    "events": runs.events,
    "ui": ui.ui,
    "resume": approve.resume,
    "approve": approve.approve,
    "skip": approve.skip,
    "reject": approve.reject,
    "answer": approve.answer,
    "settle": approve.settle,
    "signal": approve.signal,
    "cancel": approve.cancel,
    "undo": approve.undo,
    "backup": runs.backup,
    "prune": runs.prune,
    "eval": eval_command,
    "worker": worker.worker,
    "serve-mcp": serve_mcp.serve_mcp,
}
for name, command in _COMMANDS.items():
    settings = {"ignore_unknown_options": name in ("answer", "signal")}  # -5 is a value
    app.command(name, context_settings=settings)(expand_option_groups(command))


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
