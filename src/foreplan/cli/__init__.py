"""The `foreplan` command line.

`app` lists the commands, and `commands/` has a module for each. A command parses its `options` and
`option_groups`, gets an agent from `agent_factory`, and calls the library. `foreground` then drives
the run, with `live_view` for progress and `interactive` for questions. `formatting` and `output`
print the result, and `help` lays out `--help`.
"""

import gc


def main() -> None:
    """Run the command line."""
    # Imports create no garbage, and scanning their objects takes a sixth of the start-up time.
    gc.disable()
    from foreplan.cli import app

    gc.freeze()
    gc.enable()
    app.main()
