"""The `foreplan` program, and the list of its commands."""

import io
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from types import FrameType
from typing import Annotated

import typer

from foreplan.cli import (
    asking,
    browsing,
    evaluating,
    saving,
    serving,
    solving,
    starting,
    steering,
    viewing,
    working,
)
from foreplan.cli.flattening import with_groups

app = typer.Typer(
    help="Turn a goal into a plan that you can read, check it, and run it in parallel.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_COMMANDS: dict[str, Callable[..., None]] = {
    "run": starting.run,
    "plan": starting.plan,
    "check": starting.check,
    "exec": starting.execute,
    "save": saving.save,
    "plans": saving.plans,
    "ask": asking.ask,
    "cross-check": asking.cross_check,
    "solve": solving.solve,
    "validate": solving.validate,
    "runs": browsing.runs,
    "show": browsing.show,
    "ui": viewing.ui,
    "resume": steering.resume,
    "approve": steering.approve,
    "reject": steering.reject,
    "answer": steering.answer,
    "settle": steering.settle,
    "cancel": steering.cancel,
    "backup": browsing.backup,
    "prune": browsing.prune,
    "eval": evaluating.run_cases,
    "worker": working.worker,
    "serve-mcp": serving.serve_mcp,
}
for name, command in _COMMANDS.items():
    settings = {"ignore_unknown_options": name == "answer"}  # an answer may be -5
    app.command(name, context_settings=settings)(with_groups(command))


def main() -> None:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _as_ctrl_c)
    app(prog_name="foreplan")


def _as_ctrl_c(number: int, frame: FrameType | None) -> None:
    handler = signal.getsignal(signal.SIGINT)
    (handler if callable(handler) else signal.default_int_handler)(number, frame)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"foreplan {version('foreplan')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass
