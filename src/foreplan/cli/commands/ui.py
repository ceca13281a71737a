"""`foreplan ui`: serve the viewer."""

import asyncio
import webbrowser
from contextlib import suppress
from functools import partial
from typing import Annotated

from typer import Option

from foreplan import Agent
from foreplan._util.concurrency import run_in_thread
from foreplan.cli.option_groups import StoreOptions
from foreplan.cli.output import ExitCode, Output, command_output, eprint
from foreplan.models.resolve import DEFAULT_MODEL


def ui(
    store: StoreOptions,
    port: Annotated[
        int,
        Option(
            envvar="FOREPLAN_PORT", metavar="N", help="Port to listen on, or 0 for any free one."
        ),
    ] = 0,
    open_browser: Annotated[bool, Option("--open", help="Open the page in a browser.")] = False,
) -> None:
    """Watch and approve runs on a local web page.

    On the page you can also answer questions, and resume or cancel runs. The server listens only on
    127.0.0.1, and prints its URL.

    Examples:
        foreplan ui --open
    """
    with command_output(as_json=False) as output:
        if store.exists:
            with store.journal() as journal:
                journal.runs(1)  # report an unreadable store now, and not on the page
        with suppress(KeyboardInterrupt):
            asyncio.run(_serve(store, port, open_browser, output))
        output.finish(ExitCode.SUCCESS, None, {})


async def _serve(store: StoreOptions, port: int, open_browser: bool, output: Output) -> None:
    # Both import the web server, which other commands must not wait for.
    from foreplan.cli.action_process import apply_in_subprocess
    from foreplan.viewer import serve

    agent = Agent(model=DEFAULT_MODEL, store=store.service or store.path)
    handler = None if store.service else partial(apply_in_subprocess, agent)
    async with serve(agent, port, act=handler) as url:
        print(url, file=output.stream, flush=True)
        eprint(f"Showing {store}. Anyone with this URL can approve steps. Press Ctrl-C to stop.")
        if open_browser:
            await run_in_thread(partial(webbrowser.open, url), "browser")
        await asyncio.Event().wait()
