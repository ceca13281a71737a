"""Guesses, from English words alone, at whether a goal or a tool is meant to change something.

Each guess says no when in doubt. A tool's effect cannot settle the matter, because a look-up that
no one has marked counts as a write. Nor can a question mark: "Can you cancel it?" is a request.
"""

import re
from collections.abc import Collection, Iterable

from foreplan.plan import Effect, ToolSpec
from foreplan.plan.spec import script_tool_name

_VERB_LIST = """
activate add adjust apply approve archive ask assign block book buy cancel change charge clear
close commit confirm create deactivate delete deploy deposit disable edit email enable extend
forward give grant insert install invite issue lock lower mark merge modify move notify order pay
place post publish purchase push put raise refund register reject remove rename renew reply
reschedule reserve reset restart restore revoke save schedule sell send set share ship start stop
submit suspend switch transfer turn unlock update upload withdraw write
"""
_CHANGE_VERBS = frozenset(_VERB_LIST.split())
_NOT_IN_DESCRIPTIONS = frozenset({"add", "apply", "ask", "create", "give", "order", "write"})
"""Verbs that describe look-ups and calculations too: "Gives the price", "Add two numbers"."""
_TOOL_VERBS = _CHANGE_VERBS - _NOT_IN_DESCRIPTIONS
_NEVER_NOUNS = frozenset({"approve", "cancel", "delete", "remove", "send", "set", "update"})
"""Verbs that are enough without a description. `refund_policy` may be a look-up."""

_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|\n")
_CLAUSE_BREAK = re.compile(r"[,;:]|\b(?:and|then|also|so|but|or|please|just)\b")
_QUESTION = re.compile(
    r"(?:\w+ ){0,2}(?:what|which|who|whom|whose|when|where|why|how)\b.*\?"
    r"|(?:is|are|was|were|do|does|did|has|have)\b.*\?"
    r"|(?:list|name|count|tell me|show me)\b"
)
_CONTEXT = re.compile(r"(?!if |when )(?:\S+ ){1,4}(?:is|are|was|were|has|have|costs?)\b|answer\b")
_POLITE_QUESTION = re.compile(
    r"\b(?:can|could|would|will) you (?:please )?(?=tell me|show me|list)"
)
_WANTS_ANSWER = re.compile(
    r"\?|\b(?:what|which|who|when|where|why|how|whether|me|us|list|name|count|report|return|say"
    r"|tell|show|find|look|check|get|answer|explain|describe|summari[sz]e|calculate|compute)\b"
)
_REQUEST = re.compile(
    r"\b(?:can|could|would|will|may|shall|should) (?:you|i|we)\b|\b(?:mind|possible|able|let's)\b"
    r"|\b(?:how|what) about\b|\bwhy (?:not|don't)\b|\b(?:want|need|needs|like|must|make sure)\b"
)
_EVERY_RUN = re.compile(
    r"\b(?:every|each|all|any) (?:\w+ )?(?:question|request|message|conversation|answer|reply)s?\b"
    r"|\b(?:before|after|when|whenever) (?:you )?(?:answer|reply)|^always (?:call|use)\b"
)
_EXCEPTION = re.compile(r"n't\b|\b(?:not|never|no|only|if|unless|except|without|about|that)\b")


def only_asks(goal: str, tools: Iterable[ToolSpec]) -> bool:
    """Return whether a goal asks for information, and no part of it asks for a change."""
    text = _POLITE_QUESTION.sub("", _fold(goal))
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip()]
    if _REQUEST.search(text) or not any(map(_QUESTION.match, sentences)):
        return False
    if not all(_QUESTION.match(sentence) or _CONTEXT.match(sentence) for sentence in sentences):
        return False
    return not _has_command(text, tools)


def is_question(goal: str, tools: Iterable[ToolSpec]) -> bool:
    """Return `only_asks`, where that is sure enough to forbid writes.

    An imperative is not, as no list of verbs is complete: "List the debtors and chase them".
    """
    sentences = filter(None, map(str.strip, _SENTENCE_END.split(goal.casefold())))
    return only_asks(goal, tools) and all(
        sentence.endswith("?") or (_CONTEXT.match(sentence) and not _CLAUSE_BREAK.search(sentence))
        for sentence in sentences
    )


def is_always_wanted(instructions: str, spec: ToolSpec) -> bool:
    """Return whether instructions name a tool that is to be called whatever the goal."""
    name = re.compile(rf"\b{re.escape(script_tool_name(spec.name).casefold())}\b")
    return any(
        name.search(sentence) and _EVERY_RUN.search(sentence) and not _EXCEPTION.search(sentence)
        for sentence in _SENTENCE_END.split(_fold(instructions))
    )


def only_commands(goal: str, called: Collection[ToolSpec]) -> bool:
    """Return whether a goal, whose plan calls these tools, asks for a change and no information."""
    text = goal.casefold()
    is_command = _has_command(text, called) or any(map(changes_something, called))
    return is_command and not _WANTS_ANSWER.search(text)


def names_a_change(goal: str, tools: Iterable[ToolSpec]) -> bool:
    """Return whether a goal asks for something in the words of a tool that makes a change."""
    text, specs = _fold(goal), list(tools)
    if only_asks(goal, specs) or not (_REQUEST.search(text) or _has_command(text, specs)):
        return False
    asked = set(re.findall(r"[a-z]{3,}", text))
    return any(
        asked & {*_name_words(spec), _first_word(spec.description.casefold())}
        for spec in specs
        if changes_something(spec)
    )


def commands_a_write(goal: str, tools: Iterable[ToolSpec]) -> bool:
    """Return whether a clause of a goal starts with the verb that a write is named with."""
    verbs = {_name_verb(spec) for spec in tools if changes_something(spec)}
    return not verbs.isdisjoint(_opening_words(_fold(goal)))


def _fold(text: str) -> str:
    """Return text in lower case, with the plain apostrophes that the patterns expect."""
    return text.casefold().replace("\u2019", "'")


def _has_command(text: str, tools: Iterable[ToolSpec]) -> bool:
    return commands_a_write(text, tools) or not _CHANGE_VERBS.isdisjoint(_opening_words(text))


def _opening_words(text: str) -> set[str]:
    clauses = (c for sentence in _SENTENCE_END.split(text) for c in _CLAUSE_BREAK.split(sentence))
    return set(map(_first_word, clauses)) - {""}


def changes_something(spec: ToolSpec) -> bool:
    """Return whether a tool is a write, and its name or description starts with such a verb."""
    if spec.effect is Effect.READ or spec.is_delegate:
        return False
    described, named = _first_word(spec.description.casefold()), _name_verb(spec)
    forms = {described, described.removesuffix("s"), described.removesuffix("es")}
    if not described:
        return spec.approve or named in _NEVER_NOUNS
    is_named_so = named in _TOOL_VERBS and not forms.isdisjoint(_CHANGE_VERBS)
    return spec.approve or is_named_so or not forms.isdisjoint(_TOOL_VERBS)


def is_named_as_change(spec: ToolSpec) -> bool:
    """Return whether a tool's name starts with a verb of change, which may also be a noun there."""
    return _name_verb(spec) in _CHANGE_VERBS


def _name_verb(spec: ToolSpec) -> str:
    return next(iter(_name_words(spec)), "")


def _name_words(spec: ToolSpec) -> list[str]:
    name = re.split(r"\.|__", spec.name)[-1]
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _first_word(text: str) -> str:
    found = re.search(r"[a-z]+", text)
    return found[0] if found else ""
