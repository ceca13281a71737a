"""The `foreplan` command."""

from foreplan.cli.app import main

__all__ = ["main"]
