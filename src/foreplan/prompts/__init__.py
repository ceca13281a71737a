"""The prompts, which are `string.Template` files in this package."""

import re
from datetime import date
from functools import cache
from importlib.resources import files
from string import Template

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_ROLE_HEADER = re.compile(r"\n?^--- (?:user|assistant)\n", re.MULTILINE)
_DATE_PARAGRAPH = re.compile(r"\n\nToday is \w+, \d{4}-\d\d-\d\d\.$", re.MULTILINE)


def prompt(name: str, /, **values: object) -> str:
    """Fill in the template `name.txt`. A `$variable` without a value raises `KeyError`."""
    return _template(name).substitute(values)


def worked_examples(name: str, /, **values: object) -> list[tuple[str, str]]:
    """Return the (request, reply) pairs of a template with `--- user` and `--- assistant` parts."""
    _, *parts = _ROLE_HEADER.split(prompt(name, **values))
    return list(zip(parts[::2], parts[1::2], strict=True))


def date_line(today: str | None) -> str:
    """Return the paragraph that states an ISO date, or an empty string if there is none."""
    return f"Today is {_WEEKDAYS[date.fromisoformat(today).weekday()]}, {today}." if today else ""


def instructions_note(instructions: str) -> str:
    """Return the paragraph that gives a run's instructions, or an empty string if it has none."""
    return instructions and prompt("instructions", instructions=instructions)


def without_date(text: str) -> str:
    """Return a prompt without its `date_line`, to compare prompts from different days."""
    return _DATE_PARAGRAPH.sub("", text)


@cache
def _template(name: str) -> Template:
    return Template(files(__name__).joinpath(f"{name}.txt").read_text(encoding="utf-8").strip())
