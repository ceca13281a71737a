"""Regression cases: their Markdown files, and the recordings of their model replies.

A case file has front matter, then a prompt, and optionally criteria for a judge below a `---` line.
"""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foreplan._util.files import find_file
from foreplan._util.frontmatter import Entry, read_markdown
from foreplan._util.text import suggest
from foreplan.engine import RunStatus
from foreplan.errors import InputError
from foreplan.models.recording import Recorder, ReplayModel

_KEYS = (
    "title",
    "description",
    "agent",
    "plan",
    "inputs",
    "context",
    "planning_override",
    "status",
    "result_field",
    "expected_contains",
    "criteria",
)


@dataclass(frozen=True)
class Case:
    """A regression case: what to run, and what to expect of the result.

    Attributes:
        name: The file's path within the folder of cases, without the suffix.
        title: A label for progress messages. It defaults to `name`.
        prompt: The goal.
        inputs: The run's inputs, as parsed from YAML.
        raw_inputs: The source text of each scalar input. A string parameter of the agent gets this
            instead, so that `3.10` does not become 3.1.
        context: What the run's tools get as `current_step().context`.
        agent: The agent file that `foreplan eval` uses for this case.
        plan: A plan file to execute, in place of planning for the prompt.
        planning_override: Whether to plan, whatever the agent file says.
        status: The status that the run must end with.
        result_field: The path within `Run.to_dict()` of the value that is checked.
        expected_contains: Strings that the value must contain, ignoring case.
        criteria: What a judge model scores the value against.
    """

    name: str
    title: str
    prompt: str | None
    inputs: dict[str, Any]
    raw_inputs: dict[str, str]
    context: dict[str, Any]
    agent: Path | None
    plan: Path | None
    planning_override: bool | None
    status: RunStatus
    result_field: str
    expected_contains: tuple[str, ...]
    criteria: str | None


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Load one case file, or every `.md` file under a folder.

    Args:
        path: The file or folder. In a folder, READMEs and hidden paths are ignored.

    Returns:
        The cases, sorted by path.

    Raises:
        InputError: A case is invalid, or the folder has none.
    """
    if not (root := Path(path)).is_dir():
        return [_read_case(root, root.stem)]
    names = {
        file: file.relative_to(root).with_suffix("")
        for file in sorted(root.rglob("*"))
        if file.suffix.lower() == ".md" and file.stem.lower() != "readme" and file.is_file()
    }
    visible = {f: n for f, n in names.items() if not any(p.startswith(".") for p in n.parts)}
    if not visible:
        raise InputError(f"there is no case in {root}. Each is a .md file with a prompt.")
    return [_read_case(file, name.as_posix()) for file, name in visible.items()]


def _read_case(path: Path, name: str) -> Case:
    head, body = read_markdown(path)
    keys = head.keys(_KEYS)
    prompt, criteria = body.split()
    if criteria and keys["criteria"]:
        keys["criteria"].refuse("there are criteria below the prompt too. Keep one of the two.")
    listed_criteria = "\n".join(item.text() for item in keys["criteria"].items())
    if not (prompt.text.strip() or keys["inputs"] or keys["plan"] or keys["agent"]):
        head.refuse("the case has no prompt and no inputs. Write one below the front matter.")
    expected = keys["expected_contains"].items()
    if blank := [item for item in expected if not item.text()]:
        blank[0].refuse("an empty string is in every result. Name a value, or remove it.")
    override, inputs = keys["planning_override"], keys["inputs"].keys()
    return Case(
        name=name,
        title=keys["title"].text(name),
        prompt=prompt.text.strip() or None,
        inputs={key: entry.value() for key, entry in inputs.items()},
        context={key: entry.value() for key, entry in keys["context"].keys().items()},
        raw_inputs={
            key: entry.text()
            for key, entry in inputs.items()
            if entry and not (entry.is_list or entry.is_mapping)
        },
        agent=_referenced_file(keys["agent"], ".md"),
        plan=_referenced_file(keys["plan"], ".plan"),
        planning_override=override.flag(False) if override else None,
        status=RunStatus(keys["status"].choice(list(RunStatus), RunStatus.COMPLETED)),
        result_field=keys["result_field"].text("output"),
        expected_contains=tuple(item.text() for item in expected),
        criteria=(criteria.text if criteria else listed_criteria).strip() or None,
    )


def _referenced_file(entry: Entry, suffix: str) -> Path | None:
    """Resolve a path in the front matter against the case's folder. Its suffix is optional."""
    if not entry:
        return None
    folder, name = entry.path.parent, entry.text()
    file = find_file(folder, name) or find_file(folder, name + suffix)
    if not file:
        path = folder / name
        has_parent = os.path.isdir(path.parent)  # noqa: PTH112, as `is_dir` raises for some names
        siblings = [other.name for other in path.parent.glob(f"*{suffix}")] if has_parent else []
        hint = suggest(path.name, siblings, "The path is relative to the case's folder.")
        entry.refuse(f"there is no file {path}.{hint}")
    return file


def require_unique_names(cases: Iterable[Case]) -> None:
    """Raise `InputError` if two cases have the same name, and so would share a recording."""
    if shared := [name for name, uses in Counter(case.name for case in cases).items() if uses > 1]:
        problem = f"two cases are called `{shared[0]}`, and would share a recording."
        raise InputError(f"{problem} Rename one, or name a folder that holds both.")


def recorder_for(folder: Path, case: Case) -> Recorder:
    """Return a recorder that writes to the case's own file in a folder of recordings."""
    file = _recording_path(folder, case)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot record to {folder}: {error.strerror}. Name another.") from error
    return Recorder(file)


def replay_model_for(folder: Path, case: Case) -> ReplayModel:
    """Return a model that replays the case's recording.

    A case that calls no model has no recording, so a missing file is an error only once it is used.
    """
    return ReplayModel(_recording_path(folder, case), must_exist=False)


def _recording_path(folder: Path, case: Case) -> Path:
    return folder / f"{case.name}.jsonl"
