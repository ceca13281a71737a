"""Interactive prompts, which ask a run's open questions at the terminal."""

import atexit
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from functools import partial
from getpass import getpass
from pathlib import Path

from foreplan._util.files import read_text
from foreplan._util.text import escape_controls, escape_line
from foreplan.agents.approvals import Approvals
from foreplan.cli.batch_table import batch_lines, count_calls, numbered_rows, source_lines
from foreplan.cli.formatting import weak_model_hint
from foreplan.cli.output import eprint
from foreplan.engine import QuestionKind, Settlement, replay
from foreplan.errors import InputError, PlanError
from foreplan.plan.formats.drawing import mark_writes
from foreplan.plan.schemas.types import describe, fields
from foreplan.plan.schemas.validation import parse_user_input
from foreplan.plan.values.display import as_text
from foreplan.plan.values.secrets import has_secrets
from foreplan.runtime import Batch, Question, Run
from foreplan.runtime.run import internals


class _PostponedError(Exception):
    """The user chose to answer later, or closed standard input."""


@dataclass
class QuestionPrompt:
    """The prompt for one open question.

    Attributes:
        approvals: Where the decision is recorded.
        preamble: Text to print before the question.
        can_undo: Whether an escalation offers to undo the run.
        wants_undo: Whether the user has chosen that. It is for the caller to do.
    """

    approvals: Approvals
    run_id: str
    question: Question
    preamble: str | None = None
    can_undo: bool = False
    wants_undo: bool = field(default=False, init=False)
    _edited_plan: str | None = field(default=None, init=False)

    def ask(self) -> bool:
        """Prompt until the question is decided, here or elsewhere, or is postponed. This blocks.

        Returns:
            `False` if it was postponed.
        """
        _discard_typeahead()
        if self.preamble:
            eprint(f"\n{self.preamble}")
        eprint("\n".join(["", self.question.text, *source_lines(self.question)]))
        while self.is_open():
            try:
                self._read_decision()
            except _PostponedError:
                return False
            except (InputError, PlanError) as error:
                eprint(f"error: {error}")
            else:
                break
        return True

    def is_open(self) -> bool:
        """Return whether the store has the question as open. This blocks."""
        questions = self.approvals.load(self.run_id).questions
        return any(question.number == self.question.number for question in questions)

    def _read_decision(self) -> None:
        run_id, step, number = self.run_id, str(self.question.step), self.question.number
        schema = self.question.schema
        match self.question.kind:
            case QuestionKind.ESCALATION if self.can_undo and _chooses_undo():
                self.wants_undo = True
            case QuestionKind.INPUT | QuestionKind.ESCALATION:
                text = _read_line(f"Answer ({describe(schema)}; leave empty to answer later): ")
                if not text.strip():
                    raise _PostponedError
                self.approvals.answer(run_id, step, parse_user_input(text, schema), question=number)
            case QuestionKind.UNKNOWN:
                outcome = _read_choice(*Settlement)
                text = _read_line("Its result, if any: ") if outcome == Settlement.HAPPENED else ""
                result = parse_user_input(text, schema) if text else None
                self.approvals.settle(run_id, step, outcome, result, question=number)
            case _:
                approve = partial(self.approvals.approve, run_id, step, question=number)
                numbers = [str(n) for n in range(1, len(self.question.alternatives) + 1)]
                skip = ["skip"] * (self.question.kind is QuestionKind.APPROVAL)
                choice = _read_choice("yes", "no", "edit", *skip, *numbers)
                if choice in numbers:
                    approve(choose=int(choice))
                elif choice == "no":
                    reason = _read_line("Reason (optional): ") or None
                    self.approvals.reject(run_id, step, reason, question=number)
                elif choice == "skip":
                    self.approvals.skip(run_id, step, question=number)
                elif choice == "yes":
                    approve(plan=self._edited_plan)
                elif self.question.plan:
                    self._edited_plan = _edit(self._edited_plan or str(self.question.plan))
                    approve(plan=self._edited_plan)
                else:
                    approve(args=_read_argument_edits(self.question))


@dataclass
class BatchPrompt:
    """The prompt for several calls that wait for approval. See `QuestionPrompt`."""

    approvals: Approvals
    batch: Batch
    preamble: str | None = None

    def ask(self) -> bool:
        """Prompt until each row is decided, here or elsewhere, or the rest are postponed.

        Returns:
            `False` if every row was postponed.
        """
        _discard_typeahead()
        if self.preamble:
            eprint(f"\n{self.preamble}")
        eprint("\n".join(["", *batch_lines(self.batch), ""]))
        while rows := self._open_rows():
            try:
                self._read_decision(rows)
            except _PostponedError:
                break
            except InputError as error:
                eprint(f"error: {error}")
        return len(self._open_rows()) < len(self.batch.rows)

    def is_open(self) -> bool:
        """Return whether the store has every row as open. This blocks."""
        return len(self._open_rows()) == len(self.batch.rows)

    def _open_rows(self) -> dict[int, Question]:
        numbers = {question.number for question in self.approvals.load(self.batch.run_id).questions}
        return {n: row for n, row in numbered_rows(self.batch).items() if row.number in numbers}

    def _read_decision(self, rows: dict[int, Question]) -> None:
        desk, run_id = self.approvals, self.batch.run_id
        eprint(f"Approve {count_calls(len(rows))}?")
        match _read_choice("all", "skip some", "edit one", "reject one", "one by one"):
            case "all":
                desk.approve(run_id, [row.number or 0 for row in rows.values()])
            case "skip some":
                chosen = _read_rows("Rows to skip, such as 2 5-7: ", rows)
                desk.skip(run_id, [row.number or 0 for row in chosen])
            case "edit one":
                for row in _read_rows("Row to edit and approve: ", rows):
                    desk.approve(run_id, row.number or 0, args=_read_argument_edits(row))
            case "reject one":
                for row in _read_rows("Row to reject: ", rows):
                    reason = _read_line("Reason (optional): ") or None
                    desk.reject(run_id, str(row.step), reason, question=row.number)
            case _:
                if not all(QuestionPrompt(desk, run_id, row).ask() for row in rows.values()):
                    raise _PostponedError


def confirm(question: str) -> bool:
    """Ask a question at the terminal, and return whether the answer is yes."""
    _discard_typeahead()
    eprint(question)
    try:
        return _read_choice("yes", "no") == "yes"
    except _PostponedError:
        return False


def is_interactive() -> bool:
    """Return whether a user at a terminal can see and answer a prompt."""
    return sys.stdin.isatty() and sys.stderr.isatty()


def weak_model_preamble(question: Question, run: Run) -> str | None:
    """Return the plan and a hint, if a call waits because a weak model planned it."""
    if not (hint := weak_model_hint([question])) or not run.plan:
        return None
    specs = replay(record.event for record in internals(run).records).tools
    marked = mark_writes(run.plan, specs)
    return f"This is the plan. Lines marked ! have side effects.\n\n{marked}\n\n{hint}"


def _chooses_undo() -> bool:
    return _read_choice("guide the model", "undo the run") == "undo the run"


def _discard_typeahead() -> None:
    """Drop what was typed before a question was shown, so that it cannot approve anything."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _read_choice(*choices: str) -> str:
    """Prompt until the user types a prefix of one of the choices, or of `later`."""
    menu = ", ".join(f"[{choice[0]}]{choice[1:]}" for choice in (*choices, "later"))
    while True:
        typed = _read_line(f"{menu}: ").strip().lower()
        if typed and "later".startswith(typed):
            raise _PostponedError
        if matches := [choice for choice in choices if typed and choice.startswith(typed)]:
            return matches[0]


def _read_rows(prompt: str, rows: dict[int, Question]) -> list[Question]:
    """Read row numbers and ranges of them. Raise `InputError` unless they are all open."""
    chosen: set[int] = set()
    for word in _read_line(prompt).replace(",", " ").split():
        span = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        if not (first <= last and first in rows and last in rows):
            raise InputError(f"`{word}` is not a row that waits. Type numbers from the column #.")
        chosen.update(range(first, last + 1))
    return [row for number, row in rows.items() if number in chosen]


def _read_argument_edits(question: Question) -> dict[str, object]:
    eprint("Type a new value, or press Enter to keep the current one.")
    schemas, edits = fields(question.schema), {}
    for name, value in (question.args or {}).items():
        read = _read_hidden_line if has_secrets(value) else _read_line
        if text := read(escape_line(f"{name} [{as_text(value)[:200]}]: ")):
            edits[name] = parse_user_input(text, schemas.get(name, {}))
    return edits


def _read_line(prompt: str) -> str:
    print(escape_controls(prompt), end="", file=sys.stderr, flush=True)
    # Bypass sys.stdin: this thread would still hold its lock if the program exits first.
    typed = os.read(sys.stdin.fileno(), 1 << 16)
    if not typed:
        raise _PostponedError
    return typed.decode(sys.stdin.encoding, errors="replace").rstrip("\r\n")


def _read_hidden_line(prompt: str) -> str:
    """Read a line without echo."""
    if sys.platform != "win32":
        import termios

        settings = termios.tcgetattr(sys.stdin)
        restore = partial(termios.tcsetattr, sys.stdin, termios.TCSANOW, settings[:])
        settings[3] = settings[3] & ~termios.ECHO | termios.ECHONL  # the local modes
        atexit.register(restore)  # after Ctrl-C, the program exits while this thread reads
        termios.tcsetattr(sys.stdin, termios.TCSANOW, settings)
        try:
            return _read_line(prompt)
        finally:
            restore()
            atexit.unregister(restore)
    return getpass(escape_controls(prompt))


def _edit(text: str) -> str:
    """Open text in the user's editor, and return what they saved."""
    fallback = "notepad" if os.name == "nt" else "vi"
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or fallback
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plan.py")
        file.write_text(text, encoding="utf-8")
        try:
            words = shlex.split(editor, posix=os.name != "nt")  # on Windows it keeps the quotes
            command = [*(word.strip('"') if os.name == "nt" else word for word in words), str(file)]
            subprocess.run(command, stdout=sys.stderr, check=True)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            raise InputError(f"the editor `{editor}` failed: {error}. Check $EDITOR.") from error
        return read_text(file)
