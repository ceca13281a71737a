"""Follows a page of the manual in the working folder, as a reader would.

| A fenced block | Is |
|---|---|
| After a sentence that ends "as `NAME`:" | Saved as that file |
| `python` | Run, in one namespace for the page. It may use `await`. |
| `sh` | Run a line at a time. Each must succeed, unless its comment says "exits with N". |
| `text` | Compared with what the block before it printed. `...` stands for any text. |
| `console` | Run a `$` command at a time, with its prompts answered and its output compared. |

`foreplan` and `python FILE` run in this process, which is fast and lets a test script the model.
"""

import ast
import asyncio
import doctest
import inspect
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from foreplan.cli.app import app
from foreplan.models import resolve_model
from support.terminal import PROMPT, read_session, type_answers, with_wildcards

ROOT = Path(__file__).parents[2]
FENCE = re.compile(r"(?:as\s+`([\w./-]+)`:\s+)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    file: str
    language: str
    source: str


def read_blocks(page):
    """Return the fenced blocks of a page, whose path starts at the repository's root."""
    return [Block(*found) for found in FENCE.findall((ROOT / page).read_text(encoding="utf-8"))]


def follow(page, model=None, instead=None):
    """Carry out every block of a page, and return the names that its Python blocks define.

    Call it from a sync test.

    Args:
        page: The page's path from the repository's root.
        model: Stands in for any model that the page names, except a recording.
        instead: Maps the start of a shell line, or of any other block, to a function that is
            called with that text in its place, and returns what it printed. Each must be used.
    """
    with asyncio.Runner() as runner, _reader_environment(model):
        reader = _Reader(runner, instead or {})
        for block in read_blocks(page):
            reader.follow(block)
    assert not reader.unused, f"{page} has nothing that starts with {reader.unused}"
    return reader.names


def assert_shown(shown, printed):
    """Check a page's output against the real one, whatever the spaces and line breaks."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    is_equal = doctest.OutputChecker().check_output(shown, printed, flags)
    assert is_equal, f"The page shows:\n{shown}\nIt printed:\n{printed}"


class _Reader:
    def __init__(self, runner, instead):
        self.runner, self.instead, self.unused = runner, instead, set(instead)
        self.names = {"__name__": "__main__"}
        self.printed = ""

    def follow(self, block):
        if block.file:
            Path(block.file).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file).write_text(block.source, encoding="utf-8")
        elif block.language == "sh":
            lines = block.source.replace("\\\n", " ").splitlines()
            self.printed = "".join(self._run(line, _run_command) for line in lines if line)
        elif block.language == "console":
            for command, shown in read_session(block.source):
                if PROMPT.search(shown):
                    self.printed = type_answers(command, shown)
                else:
                    self.printed = _run_command(command + " # exits with 2" * ("error:" in shown))
                assert_shown(with_wildcards(shown), self.printed)
        elif block.language == "python":
            self.printed = self._run(block.source, self._run_python)
        else:
            assert block.language == "text", f"nothing checks this block:\n{block.source}"
            self._run(block.source, lambda shown: assert_shown(shown, self.printed))

    def _run(self, text, action):
        start = next((start for start in self.instead if text.startswith(start)), None)
        self.unused.discard(start)
        return self.instead.get(start, action)(text) or ""

    def _run_python(self, source):
        code = compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        with redirect_stdout(io.StringIO()) as printed:
            if inspect.iscoroutine(outcome := eval(code, self.names)):
                self.runner.run(outcome)
        return printed.getvalue()


def _run_command(line):
    expected = re.search(r"#.*exits with (\d)", line)
    match shlex.split(line, comments=True):
        case ["export", setting]:
            os.environ.update([setting.split("=", 1)])
            return ""
        case ["foreplan", *arguments]:
            code, printed = _run_program(lambda: app(arguments, prog_name="foreplan"))
        case ["python", file, *arguments] if file.endswith(".py"):
            with patch("sys.argv", [file, *arguments]):
                code, printed = _run_program(lambda: runpy.run_path(file, run_name="__main__"))
        case _:
            done = subprocess.run(line, shell=True, capture_output=True, text=True)
            code, printed = done.returncode, done.stdout + done.stderr
    assert code == (int(expected[1]) if expected else 0), f"{line} exited with {code}:\n{printed}"
    return printed


def _run_program(main):
    """Return a program's exit code, and both its streams in the order of a terminal."""
    output, code = io.StringIO(), 0
    no_input = patch("sys.stdin", io.StringIO())
    with _own_modules(), no_input, redirect_stdout(output), redirect_stderr(output):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return code, output.getvalue()


@contextmanager
def _reader_environment(model):
    def resolve(name, base_url=None):
        is_real = model is None or str(name).startswith("replay:")
        return resolve_model(name, base_url) if is_real else model

    programs = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (
        patch("foreplan.agents.config.resolve_model", resolve),
        patch.dict(os.environ, PATH=programs),
        patch("sys.path", [str(Path.cwd()), *sys.path]),
        _own_modules(),
    ):
        yield


@contextmanager
def _own_modules():
    """Have the page's files imported afresh inside the block, as a new process would."""

    def take():
        saved = [name for file in Path().glob("*.py") if (name := file.stem) in sys.modules]
        return {name: sys.modules.pop(name) for name in saved}

    outer = take()
    sys.path_importer_cache.pop(str(Path.cwd()), None)
    try:
        yield
    finally:
        take()
        sys.modules.update(outer)
