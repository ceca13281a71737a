"""The `foreplan` command."""

import gc


def main() -> None:
    """Run the command line."""
    # Imports make no garbage, and scanning their objects takes a sixth of the start-up time.
    gc.disable()
    from foreplan.cli import app

    gc.freeze()
    gc.enable()
    app.main()
