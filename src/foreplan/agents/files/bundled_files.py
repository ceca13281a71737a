"""The tool with which a model reads the files in a skill's folder, and nothing outside it."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from foreplan._util.files import find_file, read_text, require_not_database
from foreplan._util.text import escape_line, suggest
from foreplan.agents.files.definition import LoadedAgent
from foreplan.errors import InputError, ToolError
from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import script_tool_name
from foreplan.plan.values.display import json_text
from foreplan.plan.values.preview import preview_budget
from foreplan.prompts import prompt
from foreplan.tools import current_step

SKILL_FILE = "skill.md"
"""The name of a skill's own file, in lowercase."""

_TOOL = "read_skill_file"
_MAX_BYTES = 10_000_000
_MAX_NAMED = 30
_MAX_LISTED = 2000
_TOOL_FOLDERS = "node_modules", "__pycache__"
_FOLDER_VARIABLE = re.compile(r"^\$?\{(?:CLAUDE_SKILL_DIR|SKILL_DIR|baseDir)\}/?")


class SkillFolder:
    """The files that a skill bundles.

    They exclude hidden files such as `.env`, other skills in subfolders, and whatever a link leads
    to outside the folder.
    """

    def __init__(self, skill_file: Path) -> None:
        self._root = Path(os.path.realpath(skill_file.parent))
        self._has_folder = skill_file.name.lower() == SKILL_FILE

    def __bool__(self) -> bool:
        return next(self.names(), None) is not None

    def names(self) -> Iterator[str]:
        """Yield the files' relative paths, those of a folder before those of its subfolders."""
        for folder, subfolders, files in os.walk(self._root) if self._has_folder else ():
            subfolders[:] = sorted(name for name in subfolders if self._holds(Path(folder, name)))
            for file in (Path(folder, name) for name in sorted(files)):
                if self._holds(file) and file.is_file():
                    yield file.relative_to(self._root).as_posix()

    def read(self, written: str) -> str:
        """Return a file's text, or the paths in a subfolder.

        Raises:
            ToolError: The folder has no such file, or it is not text.
        """
        name = _FOLDER_VARIABLE.sub("", written.strip().replace("\\", "/")).removeprefix("./")
        file = find_file(self._root, name) or find_file(self._root, name.partition("#")[0])
        if file and self._holds(file):
            try:
                require_not_database(file)  # closing it would release this process's locks
                return read_text(file, _MAX_BYTES)
            except InputError:
                raise ToolError(f"`{name}` is not UTF-8 text of at most 10 MB.") from None
        names = list(islice(self.names(), _MAX_LISTED))
        prefix = "" if name in ("", ".") else f"{name.rstrip('/')}/"
        if inside := [each for each in names if each.startswith(prefix)]:
            return "\n".join(inside)
        raise ToolError(f"the skill's folder has no file `{name}`.{suggest(name, names)}")

    def _holds(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(self._root) or real.name.lower() == SKILL_FILE:
            return False
        parts = real.relative_to(self._root).parts
        return not any(
            part.startswith(".")
            or part in _TOOL_FOLDERS
            or find_file(self._root.joinpath(*parts[:depth]), "SKILL.md")
            for depth, part in enumerate(parts, start=1)
        )


class SkillFileReader:
    """A tool that reads the bundled files of some skills, in parts that fit the model's context.

    Args:
        name: The tool's name.
        folders: The folder of each skill, by the skill's name.
    """

    def __init__(self, name: str, folders: Mapping[str, SkillFolder]) -> None:
        self._folders = folders
        arguments = {
            "skill": {"type": "string", "enum": list(folders)},
            "path": {"type": "string"},
            "start": {"type": "integer", "minimum": 0, "default": 0},
        }
        part = {"text": {"type": "string"}, "next_start": {"type": ["integer", "null"]}}
        self.spec = ToolSpec(
            name,
            "Read a file in a skill's folder. If it goes on, call again with `next_start`.",
            {"type": "object", "properties": arguments, "required": ["skill", "path"]},
            {"type": "object", "properties": part, "required": list(part)},
            Effect.READ,
            resource=None,
        )

    def describe(self, skill: str) -> str:
        """Return the paragraph that tells a model of a skill's files, if it has any."""
        if skill not in self._folders:
            return ""
        names = list(map(escape_line, islice(self._folders[skill].names(), _MAX_NAMED + 1)))
        if len(names) > _MAX_NAMED:
            names[-1] = 'There are more. The path "." lists all.'
        return prompt("skill_files", tool=self.spec.name, name=skill, listing="\n".join(names))

    async def invoke(self, args: Mapping[str, Any]) -> dict[str, Any]:
        if (folder := self._folders.get(args["skill"])) is None:
            raise ToolError(f"no skill of that name has files.{suggest('', self._folders)}")
        text, start = folder.read(str(args["path"])), max(int(args.get("start") or 0), 0)
        room = preview_budget(current_step().model.context_tokens) * 9 // 10
        part = text[start : start + room]
        while len(json_text(part).encode()) > room:  # a larger result would be shown cut
            part = part[: len(part) * 9 // 10]
        end = start + len(part)
        return {"text": part, "next_start": end if end < len(text) else None}


def reader_for(agent: LoadedAgent) -> SkillFileReader | None:
    """Return the reader of an agent's skills' files, unless there are none or it is disallowed."""
    folders = {
        skill.name: folder
        for skill in agent.bundled.values()
        if not (skill.policy.denies(_TOOL) or agent.definition.policy.denies(_TOOL))
        and (folder := SkillFolder(skill.path))
    }
    name, taken = _TOOL, set(map(script_tool_name, agent.specs))
    while name in taken:
        name += "_"
    return SkillFileReader(name, folders) if folders else None
