"""How a prompt shows tools, so that none is hidden from the model.

If every signature fits the tools' share of the context, all are shown, in the order of their
declaration. The text is then the same for every goal, and a server can reuse its prompt cache.

Otherwise the listing starts with an *index*, which has the name and a summary of every tool. The
signatures of the likeliest tools follow it. A model may call any tool in the index, but it would
have to guess the arguments, so `SignatureLookup` discards such a reply and asks again with the
signature added. Whatever else has to be left out is reported as a warning of the run.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

from foreplan.models import Message, Reply, Request
from foreplan.models.protocol import TextCallback, ignore_text
from foreplan.plan import ToolSpec
from foreplan.plan.formats.decision_form import TARGET_KEYS
from foreplan.plan.spec import CALLBACK, Callee, script_name, script_tool_name
from foreplan.plan.values.preview import (
    Warn,
    estimated_tokens,
    fits,
    prompt_budget,
    warning_callback,
)
from foreplan.planners.common.paging import PAGER_SUFFIX, with_pagers
from foreplan.planners.common.stubs import json_listing, stubs, summary
from foreplan.planners.common.tool_selection import relevant_tools
from foreplan.planners.protocol import Brief
from foreplan.prompts import prompt

_FIXED_TOKENS = 1600
"""The room for instructions and examples, and for one repair."""
_MAX_LOOKUPS = 4
_NAMES_IN_WARNING = 5
_REMEDY = "Give the agent fewer tools, or use a model with a larger context."
_UNKNOWN_TOOL = re.compile(r"there is no tool `(.+?)`\.(?: Did you mean `(.+?)`)?")
_CALLED_NAME = re.compile(
    r"(?<![\w.])([\w.]+)(?=\s*\()"
    r"|(?:(?<=map\()|(?<=filter\()|(?<=partial\()|(?<=key=))([\w.]+)"
    rf'|"(?:tool|{"|".join(TARGET_KEYS.values())})"\s*:\s*"([^"]+)"'
)


@dataclass(frozen=True)
class ToolListing:
    """The tools of a brief, and the room that a prompt has for them.

    Attributes:
        brief: Supplies the tools, and the model that receives the warnings.
        max_tokens: The room for the whole listing.
        is_json: Whether the model calls tools in JSON, and not in Python.
    """

    brief: Brief
    max_tokens: int
    is_json: bool = False

    @classmethod
    def for_scripts(cls, brief: Brief) -> Self:
        """Create the listing for a plan. It leaves room for examples, inputs and one revision."""
        return cls(brief, brief.model.context_tokens * 3 // 8)

    @classmethod
    def for_turns(cls, brief: Brief) -> Self:
        """Create the listing for an agent file, whose conversation needs most of the context."""
        return cls(brief, brief.model.context_tokens // 4, is_json=True)

    @property
    def tools(self) -> list[ToolSpec]:
        """All the tools, in the order of their declaration."""
        return [spec for spec in self.brief.checker.tools.values() if spec.name != CALLBACK.name]

    def select(
        self, query: str, limit: int | None = None, first: Iterable[ToolSpec] = (), beside: str = ""
    ) -> list[ToolSpec]:
        """Return the tools whose signatures to show: all if they fit, or else the likeliest.

        Args:
            query: The text to rank the tools against.
            limit: The maximum number of signatures, even if more would fit.
            first: Tools that rank above all others.
            beside: The other parts of the prompt that vary. If they are long, there is less room.
        """
        tools, context_tokens = self.tools, self.brief.model.context_tokens
        free = prompt_budget(context_tokens) - _FIXED_TOKENS - estimated_tokens(beside)
        room = min(self.max_tokens, max(free, context_tokens // 5))
        if len(tools) <= (limit or len(tools)) and fits(self._render(tools), room):
            return tools
        limit = limit or min(max(context_tokens // 700, 8), 64)
        ranked = {spec.name: spec for spec in (*first, *relevant_tools(tools, query, limit))}
        room -= estimated_tokens(self._index(list(ranked.values()), ignore_text))
        chosen: list[ToolSpec] = []
        for spec in list(ranked.values())[:limit]:
            if not chosen or fits(self._render([*chosen, spec]), room):
                chosen.append(spec)
        return chosen

    def describe(self, shown: Sequence[ToolSpec]) -> str:
        """Return the listing: the signatures of `shown`, after the index if there are others."""
        signatures = self.signatures(shown, self.max_tokens)
        if {spec.name for spec in shown} >= {spec.name for spec in self.tools}:
            return signatures
        index = self._index(shown, warning_callback(self.brief.model))
        heading = "Tools:\n" * self.is_json  # a plan's request has its own
        return heading + prompt("tool_index", index=index, signatures=signatures)

    def signatures(self, specs: Sequence[ToolSpec], max_tokens: int) -> str:
        """Return signatures. If they do not fit, the last lose their details, with a warning."""
        for in_full in reversed(range(len(specs) + 1)):
            shortened = [spec.name for spec in specs[in_full:]]
            if fits(text := self._render(specs, shortened), max_tokens):
                break
        if shortened and text != self._render(specs):
            warning_callback(self.brief.model)(
                f"The model saw {_some_names(shortened)} without the full descriptions, which do "
                "not fit its context. Shorten them, or use a model with a larger context."
            )
        return text

    def _render(self, specs: Sequence[ToolSpec], shortened: Collection[str] = ()) -> str:
        names = {spec.name for spec in specs}
        ordered = [spec for spec in self.tools if spec.name in names]
        if self.is_json or not ordered:
            return json_listing(ordered, shortened)
        listed = list(with_pagers(ordered, self.brief.checker.known))
        return f"```python\n{stubs(listed, shortened)}\n```"

    def _index(self, likeliest: Sequence[ToolSpec], warn: Warn) -> str:
        """Return every name with its summary, or else as many bare names as fit."""
        tools, room = self.tools, self.max_tokens * 3 // 4
        lines = (": ".join(filter(None, [self._name(s), summary(s.description)])) for s in tools)
        if fits(text := "\n".join(lines), room):
            return text
        if fits(text := ", ".join(map(self._name, tools)), room):
            warn(f"The model saw only the names of most of the {len(tools):,} tools. {_REMEDY}")
            return text
        matches = relevant_tools(tools, self.brief.goal, len(tools))
        listed, omitted = [], []
        for spec in {spec.name: spec for spec in (*likeliest, *matches)}.values():
            room -= estimated_tokens(self._name(spec)) + 1
            if room >= 0 or spec in likeliest:
                listed.append(self._name(spec))
            else:
                omitted.append(spec.name)
        if omitted:
            warn(
                f"The model was not told of {len(omitted):,} of the {len(tools):,} tools, as not "
                f"even their names fit its context: {_some_names(omitted)}. {_REMEDY}"
            )
        return ", ".join(listed)

    def _name(self, spec: ToolSpec) -> str:
        if not self.is_json:
            return script_tool_name(spec.name)
        return spec.name if spec.kind is Callee.TOOL else f"{spec.name} ({spec.kind})"


class SignatureLookup:
    """Calls the model, and supplies the signature of each tool that it calls without having seen.

    Use one for all the attempts at a plan: a signature that it has added is in every later request.

    Args:
        listing: The listing that the requests contain.
        shown: The tools whose signatures are in that listing.
    """

    def __init__(self, listing: ToolListing, shown: Iterable[ToolSpec]) -> None:
        self._listing = listing
        self._added: list[ToolSpec] = []
        self._unseen = {spec.name: spec for spec in listing.tools}
        for spec in shown:
            self._unseen.pop(spec.name, None)
        self._spellings = {name: name for name in self._unseen}
        for name in self._unseen:
            for spelling in script_tool_name(name), script_name(name) + PAGER_SUFFIX:
                self._spellings.setdefault(spelling, name)

    def add(self, names: Iterable[str]) -> None:
        """Show these tools' signatures from the next request on, unless they are already shown."""
        self._added += [self._unseen.pop(name) for name in names if name in self._unseen]

    def add_matches(self, errors: str) -> None:
        """Show the tools that best match the unknown tool names in a plan's errors.

        The words of any other error would match tools by chance, which only distract the model.
        """
        if self._unseen and (names := " ".join(chain(*_UNKNOWN_TOOL.findall(errors)))):
            self.add(spec.name for spec in relevant_tools(self._listing.tools, names, limit=3))

    async def complete(
        self, request: Request, new_listener: Callable[[], TextCallback] = lambda: ignore_text
    ) -> Reply:
        """Return a reply that the model wrote with the signatures of the tools that it calls.

        Args:
            request: The request. Added signatures go at the end of its last message, so that a
                server has the rest cached. The discarded reply is left out, as a small model would
                copy its guesses.
            new_listener: Returns the listener for one streamed reply. It gets no text from the
                first call of an unseen tool onwards, so that no guessed call can start early.
        """
        model, lookups = self._listing.brief.model, 0
        while True:
            reply = await model.complete(self._with_added(request), self._guarded(new_listener()))
            if not (guessed := self._unseen_calls(reply.text)):
                return reply
            self.add(guessed)
            if (lookups := lookups + 1) > _MAX_LOOKUPS:
                warning_callback(model)(
                    f"The model called {_some_names(guessed)} without having seen the signature, "
                    f"after it had asked for others {_MAX_LOOKUPS} times. {_REMEDY}"
                )
                return reply

    def _with_added(self, request: Request) -> Request:
        if not self._added:
            return request
        context_tokens = self._listing.brief.model.context_tokens
        room = prompt_budget(context_tokens) - estimated_tokens(request.text)
        more = prompt("tool_signatures", signatures=self._listing.signatures(self._added, room))
        *earlier, last = request.messages
        return replace(
            request, messages=(*earlier, Message(last.role, f"{last.content}\n\n{more}"))
        )

    def _unseen_calls(self, text: str) -> list[str]:
        written = ("".join(groups) for groups in _CALLED_NAME.findall(text))
        names = dict.fromkeys(self._spellings.get(name, "") for name in written)
        return [name for name in names if name in self._unseen]

    def _guarded(self, listener: TextCallback) -> TextCallback:
        line, has_guessed = "", False

        def forward(chunk: str) -> None:
            nonlocal line, has_guessed
            line += chunk
            if "\n" in chunk:  # only whole lines become drafts
                has_guessed = has_guessed or bool(self._unseen_calls(line))
                line = line.rpartition("\n")[2]
            if not has_guessed:
                listener(chunk)

        return forward if self._unseen else listener


def _some_names(names: Sequence[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names[:_NAMES_IN_WARNING])
    rest = len(names) - _NAMES_IN_WARNING
    return f"{listed} and {rest:,} more" if rest > 0 else listed
