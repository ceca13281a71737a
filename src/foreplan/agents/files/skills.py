"""Finds and parses skills, each of which is a folder with a `SKILL.md` file."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from foreplan._util.frontmatter import Keys, read_markdown
from foreplan.agents.files import restrictions
from foreplan.agents.files.bundled_files import SKILL_FILE
from foreplan.agents.files.definition import Skill
from foreplan.agents.files.parser import checked_name
from foreplan.agents.files.policy import Policy
from foreplan.errors import InputError

_KEYS = (
    "name",
    "description",
    "when_to_use",
    "tools",
    "context",
    "agent",
    *restrictions.KEYS,
)
_MAX_DERIVED_DESCRIPTION = 1024

logger = logging.getLogger("foreplan")


def read_skill(path: Path) -> Skill:
    """Read a `SKILL.md` file. Other programs' keys are ignored, unless they restrict the skill.

    Raises:
        InputError: The description or the instructions are missing, or a restriction is invalid or
            cannot be enforced.
    """
    front_matter, body = read_markdown(path, has_prose=True)
    keys = front_matter.keys(_KEYS, and_others=True)
    if not body.text.strip():
        front_matter.refuse("the skill has no instructions. Write them below the front matter.")
    description = keys["description"].text().strip() if front_matter else _opening(body.text)
    if not description:
        front_matter.refuse("a skill needs a `description`, by which a model knows when to use it.")
    occasions = (each.text().strip() for each in keys["when_to_use"].items() if not each.is_mapping)
    notices: list[str] = []
    policy = _as_forked(restrictions.read_policy(keys, _KEYS, notices), keys)
    lists = (keys[key] for key in (restrictions.ALLOWED, "tools") if key in keys)
    return Skill(
        checked_name(keys["name"], path.absolute().parent.name),
        " ".join([description, *occasions]),
        path.absolute(),
        tuple(map(restrictions.allow_list, lists)),
        policy,
        notices=tuple(notices),
    )


def _as_forked(policy: Policy, keys: Keys) -> Policy:
    """Apply the limits of the Claude Code agent in which a skill asks to be run."""
    is_forked = keys["context"].value() == "fork"
    agent = keys["agent"].text() if is_forked else ""
    if agent.lower() in ("explore", "plan"):
        return replace(policy, read_only_by=f"`agent: {agent}`")
    if agent not in ("", "general-purpose"):
        restrictions.refuse(
            keys["agent"],
            f"a skill cannot run with the tools of the agent `{agent}`. List them under "
            f"`{restrictions.ALLOWED}`, and take this line out.",
        )
    return policy


def _opening(text: str) -> str:
    """Return the first paragraph that is not a heading, for a skill with no front matter."""
    paragraphs = re.split(r"\n\s*\n", re.sub(r"(?m)^#.*", "", text).strip())
    return " ".join(paragraphs[0].split())[:_MAX_DERIVED_DESCRIPTION]


def skill_files(folders: Iterable[Path]) -> list[Path]:
    """Return the `SKILL.md` files in these folders and in their direct subfolders."""
    found = (
        file for folder in folders for depth in ("*", "*/*") for file in sorted(folder.glob(depth))
    )
    return [file for file in found if file.name.lower() == SKILL_FILE]


def skills_in(folder: Path) -> list[Skill]:
    """Read the skills in a folder, or the one in a file.

    Of several, one that is switched off or cannot be restricted as it says is left out.

    Raises:
        InputError: There is no skill, or one is invalid.
    """
    if not (files := [folder] if folder.is_file() else skill_files([folder])):
        raise InputError(f"there is no skill in {folder}. Each is a folder with a SKILL.md.")
    skills = []
    for file in files:
        try:
            skills.append(read_skill(file))
        except restrictions.UnusableError as error:
            if len(files) == 1:
                raise
            logger.warning("A skill is left out. %s", error)
    return skills
