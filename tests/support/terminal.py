"""Replays a terminal session from the manual, with its prompts, on a pseudo-terminal."""

import os
import re
import subprocess
from contextlib import suppress

import pytest

PROMPT = re.compile(r"^(.*(?:\[l\]ater|such as 2 5-7|if any): )(.+)$", re.MULTILINE)
VARYING = re.compile(
    r"\b[0-9a-f]{12}\b|(?<=Batch )\d+|\d+\.\d+(?= s\b)|\s*^\.\.\.$\s*", re.MULTILINE
)
CONTROL = re.compile(r"(\x1b\[[\d;?]*[A-Za-z]|\r|\n)")
HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE, LINE_UP = "\x1b[?25l", "\x1b[?25h", "\x1b[2K", "\x1b[1A"


def read_session(source):
    """Return each command of a `console` block, with the output that is shown for it."""
    return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", source)[1:]]


def with_wildcards(shown):
    """Replace run ids, batch numbers and durations with `...`."""
    return VARYING.sub("...", shown)


def type_answers(command, shown):
    """Run a shell command, type what `shown` has after each prompt, and return the final screen."""
    keyboard, terminal = pytest.importorskip("pty").openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "40"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    answers, written = PROMPT.findall(shown), b""
    with subprocess.Popen(command, shell=True, env=environment, **streams):
        os.close(terminal)
        try:
            with suppress(OSError):  # Linux reports the end of the output as an error
                while piece := os.read(keyboard, 4096):
                    written += piece
                    if answers and written.endswith(answers[0][0].encode()):
                        os.write(keyboard, f"{answers.pop(0)[1]}\n".encode())
        finally:
            os.close(keyboard)  # this also ends a prompt that the page does not answer
    text = written.decode()
    assert text.rfind(HIDE_CURSOR) <= text.rfind(SHOW_CURSOR), "the cursor is left hidden"
    return _screen(text)


def _screen(text):
    """Drop the colours, and the lines that the live view has erased."""
    lines = [""]
    for piece in CONTROL.split(text):
        if piece == "\n":
            lines.append("")
        elif piece == ERASE_LINE:
            lines[-1] = ""
        elif piece == LINE_UP:
            lines.pop()
        elif not CONTROL.match(piece):
            lines[-1] += piece
    return "\n".join(lines)
