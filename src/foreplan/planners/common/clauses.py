"""Division of an English goal at its own clauses, for a model that cannot write a sound list.

Only look-ups at the start are split off. All the rest stays together, so that a write is never
parted from a later condition on it. When in doubt, the goal is left whole.
"""

import re
from collections.abc import Collection

_LOOK_UP = re.compile(
    r"(?i)(?:first,? |then,? |of [^,.]+, )?"
    r"(?:find|identify|determine|work out|look up|calculate|(?P<ambiguous>check|get|list))\b"
)
# A full stop after a short, capitalized word may end an abbreviation.
_CLAUSE_END = re.compile(
    r", (?=then )|(?:(?<=\w{4})|(?<=[ -][a-z]{2})|(?<=[ -][a-z]{3})|(?<=\d))\. (?!Also|And)"
)
_SECOND_CLAUSE = re.compile(r"""(?i)(?<!^)\b(?:and|then)\b|\. |[;"?!\n]""")
_REFERS_BACK = re.compile(r"(?i)\b(?:its?|them|they|their|th[eo]se|that|this|each)\b")


def is_look_up(text: str, writes: Collection[str]) -> bool:
    """Return whether a text is one clause, which asks for something to be found.

    "Get a refund" and "Check in" are not, if one of the `writes` has such a word in its name.
    """
    if not (found := _LOOK_UP.match(text)) or _SECOND_CLAUSE.search(text):
        return False
    words = re.findall(r"[A-Za-z][a-z]{2,}", " ".join(writes)) if found["ambiguous"] else []
    return not any(re.search(rf"(?i)\b{word}", text) for word in words)


def split_look_ups(goal: str, writes: Collection[str]) -> list[str]:
    """Return each leading look-up whose result the next sentence uses, and then the rest."""
    first, *others = _CLAUSE_END.split(goal, maxsplit=1)
    rest = "".join(others)
    if not (is_look_up(first, writes) and _REFERS_BACK.search(rest.partition(". ")[0])):
        return [goal]
    return [f"{first}.", *split_look_ups(rest[0].upper() + rest[1:], writes)]
