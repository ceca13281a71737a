"""Recording of model calls to a file, and their replay without the model.

A recording is JSON Lines, with one call on each line. A call's role (stored as "asker") is empty
for the agent's own model, and otherwise names the judge or sub-agent that has another model.
"""

import difflib
import json
import logging
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from copy import copy
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from foreplan._util.files import read_records, require_not_database, write_text
from foreplan.engine.budget import Price
from foreplan.errors import InputError, ModelError
from foreplan.models.protocol import (
    Finish,
    Message,
    Model,
    Reply,
    Request,
    TextCallback,
    ignore_text,
    original_name,
    request_digest,
)
from foreplan.plan.values.secrets import REFERENCE
from foreplan.prompts import without_date

FORMAT_VERSION = 1

CONCEAL_REPLY: ContextVar[Callable[[Reply], Reply]] = ContextVar("conceal reply")
"""Takes the run's secrets out of the reply to the call in progress, before it is recorded."""

_DEFAULT_CONTEXT_TOKENS = 8192
_DIFF_LINES = 12
_DIFF_WIDTH = 200

logger = logging.getLogger("foreplan")


class Recorder:
    """The writer of a recording. An existing file is left as it is until the first reply."""

    def __init__(self, path: str | os.PathLike[str], *, append: bool = False) -> None:
        self.path = Path(path).absolute()
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise InputError(f"cannot record to {path}. Name a file in a folder that exists.")
        require_not_database(self.path)
        calls = _read_calls(self.path) if append and self.path.exists() else ()
        self._text = "".join(json.dumps(call) + "\n" for _, call in calls)

    def wrap(self, model: Model, role: str = "") -> Model:
        """Return a model that forwards to `model` and records each call under this role."""
        return _RecordedModel(model, self, role)

    def add(self, model: Model, role: str, request: Request, reply: Reply) -> None:
        """Append one call to the recording."""
        call: dict[str, Any] = {"version": FORMAT_VERSION, "asker": role}
        context = request.context_tokens or model.context_tokens
        call |= {"model": original_name(model), "context": context}
        call |= {"messages": [asdict(message) for message in request.messages]}
        call |= {"schema": request.schema, "reply": asdict(reply)}
        self._text += json.dumps(call) + "\n"
        write_text(self.path, self._text)


@dataclass(frozen=True)
class _RecordedModel:
    """A model whose calls are recorded."""

    model: Model
    recorder: Recorder
    role: str

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def recorded_name(self) -> str:
        return original_name(self.model)

    @property
    def context_tokens(self) -> int:
        return self.model.context_tokens

    def __getattr__(self, name: str) -> Any:
        """Forward the optional attributes of a model, such as its price."""
        return getattr(vars(self).get("model"), name)

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        reply = await self.model.complete(request, on_text)
        conceal = CONCEAL_REPLY.get(None)
        self.recorder.add(self.model, self.role, request, conceal(reply) if conceal else reply)
        return reply


class ReplayModel:
    """A model that replies from a recording, to requests in any order.

    A request that is not in the recording raises `ModelError`.

    Attributes:
        misses: How each such request differed. A run may catch the error and continue.
        recorded_name: The name of the model that was recorded.
    """

    price = Price(0, 0)

    def __init__(self, path: str | os.PathLike[str], *, must_exist: bool = True) -> None:
        self._path = Path(path)
        self.name = f"replay:{self._path.absolute()}"
        self._contexts: dict[str, int] = {}
        self._names: dict[str, str] = {}
        self.misses: list[str] = []
        self._requests: dict[str, Request] = {}
        self._replies: defaultdict[str, deque[tuple[Request, Reply]]] = defaultdict(deque)
        for number, call in _read_calls(self._path) if must_exist or self._path.exists() else ():
            try:
                self._load_call(call)
            except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
                problem = f"{path}, line {number}, is not a model call in this version's format."
                raise InputError(f"{problem} Record it again.") from None
        self.context_tokens = self._contexts.get("", _DEFAULT_CONTEXT_TOKENS)
        self.recorded_name = self._names.get("", "")

    def for_role(self, role: str) -> Self | None:
        """Return a view for one role, or `None` if the recording has no calls of that role.

        It has the context size of that role's model, on which the prompts depend.
        """
        if role not in self._contexts:
            return None
        view = copy(self)
        view.context_tokens, view.recorded_name = self._contexts[role], self._names[role]
        return view

    def has_prompt_with(self, text: str) -> bool:
        """Return whether any recorded request contains a text."""
        return any(text in request.text for request in self._requests.values())

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        if not (replies := self._replies.get(_key(request))):
            self.misses.append(self._describe_mismatch(request))
            logger.warning("A prompt is not as recorded in %s.", self._path)
            raise ModelError(self.misses[-1])
        recorded, reply = replies.popleft() if len(replies) > 1 else replies[0]
        # References to secrets have other ids in each run.
        old, new = ([m[0] for m in REFERENCE.finditer(r.text)] for r in (recorded, request))
        current = dict(zip(old, new, strict=True))
        if lost := [m["name"] for m in REFERENCE.finditer(reply.text) if m[0] not in current]:
            self.misses.append(
                f"a reply in {self._path} quoted the secret `{lost[0]}`, which no recording "
                "holds. Find out how the model came to know it, and record again."
            )
            raise ModelError(self.misses[-1])
        reply = replace(reply, text=REFERENCE.sub(lambda m: current[m[0]], reply.text))
        on_text(reply.text)
        return reply

    def _load_call(self, call: dict[str, Any]) -> None:
        if call["version"] != FORMAT_VERSION or not isinstance(call["reply"]["text"], str):
            raise ValueError
        request = Request(tuple(Message(**part) for part in call["messages"]), call["schema"])
        reply = call["reply"]
        reply |= {"finish": Finish(reply["finish"]), "warnings": tuple(reply["warnings"])}
        self._contexts[call["asker"]] = int(call["context"])
        self._names[call["asker"]] = str(call.get("model", ""))
        self._requests[_key(request)] = request
        self._replies[_key(request)].append((request, Reply(**reply)))

    def _describe_mismatch(self, request: Request) -> str:
        if not self._requests:
            return f"no model call is recorded in {self._path}. Make it with --record."
        actual = _lines(request)
        recorded = map(_lines, self._requests.values())
        closest = min(recorded, key=lambda lines: len(set(lines) ^ set(actual)))
        changes = list(difflib.unified_diff(closest, actual, n=0, lineterm=""))[2:]
        shown = [line for line in changes if not line.startswith("@@")]
        problem = (
            f"a prompt is not as recorded in {self._path}. If that is meant, or the recording "
            "is from another version of Foreplan, record again."
        )
        shown = shown or ["The text is the same, and the roles of the messages are not."]
        return "\n".join([f"{problem} It differs like this:", *shown[:_DIFF_LINES]])


def _read_calls(path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each call of a recording with its line, and raise `InputError` if one is not JSON."""
    for number, call in read_records(path):
        if isinstance(call, InputError):
            raise InputError(f"{call} Record it again.")
        yield number, call


def _key(request: Request) -> str:
    """Return a digest that ignores the date, the ids of secrets and the order of schema keys."""
    texts = (REFERENCE.sub(r"***\g<name>***", without_date(m.content)) for m in request.messages)
    messages = tuple(Message(m.role, text) for m, text in zip(request.messages, texts, strict=True))
    return request_digest(Request(messages, json.loads(json.dumps(request.schema, sort_keys=True))))


def _lines(request: Request) -> list[str]:
    """Split a request into lines for a diff. Long ones are wrapped, to show where they differ."""
    text = f"{without_date(request.text)}\n{json.dumps(request.schema, indent=0, sort_keys=True)}"
    return re.findall(f".{{1,{_DIFF_WIDTH}}}|^$", text, re.MULTILINE)
