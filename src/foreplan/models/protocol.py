"""The `Model` protocol, and its requests and replies.

To add a model, write a class with `name`, `context_tokens` and an async `complete`, and pass an
instance as `Agent(model=...)`. To make it available by name, as in `--model PROVIDER:NAME`, also
add it to `PROVIDERS` and `create_model` in `resolve.py`. A provider that pydantic-ai supports needs
nothing. The limits also read `price`, `price_tiers` and `may_reason`, if a model has them.

An adapter only makes the call. Journaling, limits and the concealment of secrets are added around
it by the runtime. `transport.py` has the errors with which it reports a failure as retryable.
"""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import PureWindowsPath
from typing import Literal, Protocol, runtime_checkable

from foreplan.engine.budget import Price
from foreplan.models.settings import ReasoningEffort
from foreplan.plan.spec import Schema


@dataclass(frozen=True)
class Constraint:
    """A grammar for the next part of a reply.

    Attributes:
        after: The reply to continue from. This is usually the text so far, but may have parts
            removed or inserted.
        gbnf: The grammar of what follows, in llama.cpp's GBNF format.
    """

    after: str
    gbnf: str


Grammar = Callable[[str], Constraint | None]
"""Maps the reply so far to the constraint on its next part, or to `None` once it is complete."""


@dataclass(frozen=True)
class Prefill:
    """The start of a reply, for the model to continue.

    Attributes:
        text: The start.
        stop: Generation ends just before the first of these strings.
    """

    text: str
    stop: tuple[str, ...] = ()


TextCallback = Callable[[str], None]
"""Receives each piece of a reply's text as it is streamed."""


def ignore_text(text: str) -> None:
    """Discard streamed text. This is the default `TextCallback`."""


@dataclass(frozen=True)
class Message:
    """One message of a conversation with a model.

    Attributes:
        role: "system", "user" or "assistant".
        content: The text.
    """

    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Request:
    """The input of one model call.

    A model may ignore the schema, the grammar and the prefill, so the caller must check the reply.

    Attributes:
        messages: The conversation.
        schema: A JSON Schema that the reply should match.
        grammar: Constrains the decoding, on models that support GBNF.
        shared_messages: How many leading messages are the same in every run, and so are worth
            caching.
        max_tokens: The maximum number of output tokens. A model must honour it, or limits on
            tokens and cost can be exceeded.
        temperature: The sampling temperature. `None` leaves it to the adapter, which decodes
            greedily where that suits the model.
        prefill: The start of the reply. If the model uses it, `Reply.text` begins with it.
        is_streamed: Whether the reply is a plan or an answer, which a run's event stream carries.
            A model ignores this.
        reasoning_effort: How much a reasoning model should think, if the user has set that.
        context_tokens: The size of the context window, if the user has set one.
        shared_text: The start of a later user message that is also the same in every run.
        seed: Makes a sampled reply repeatable. A model may ignore it.
        max_price: The price at which a limit in dollars has reserved the call, if there is one.
    """

    messages: tuple[Message, ...]
    schema: Schema | None = None
    grammar: Grammar | None = None
    shared_messages: int = 0
    max_tokens: int | None = None
    temperature: float | None = None
    prefill: Prefill | None = None
    is_streamed: bool = False
    reasoning_effort: ReasoningEffort | None = None
    context_tokens: int | None = None
    shared_text: str = ""
    seed: int | None = None
    max_price: Price | None = None

    @property
    def text(self) -> str:
        """The contents of all messages, joined by blank lines."""
        return "\n\n".join(message.content for message in self.messages)


def request_digest(request: Request) -> str:
    """Return a hash of the messages and the schema.

    Journals store it to match replies to requests on resume, so its computation must not change.
    """
    content = json.dumps([[asdict(message) for message in request.messages], request.schema])
    return hashlib.sha256(content.encode()).hexdigest()


class Finish(StrEnum):
    """Why a reply ended."""

    COMPLETE = "complete"
    """The model finished it."""
    CUT_OFF = "cut off"
    """It reached the token limit."""
    REFUSED = "refused"
    """The model refused to answer."""


@dataclass(frozen=True)
class Reply:
    """The result of one model call.

    Attributes:
        text: The content of the reply.
        reasoning: The model's reasoning, if the server returns it separately.
        finish: Why the reply ended.
        input_tokens: The tokens of the request, including cached ones.
        output_tokens: The tokens of the reply, including reasoning. If both counts are 0, the
            run's limits are charged with an estimate.
        warnings: Messages to add to the run's warnings, such as that the prompt was truncated.
        cache_read_tokens: How many of the input tokens came from the provider's prompt cache.
        cache_write_tokens: How many of the input tokens were written to that cache.
        reasoning_tokens: How many of the output tokens were reasoning, if the server says.
        dollars: What the call cost, if the server's reply shows that. It overrides any price.
    """

    text: str
    reasoning: str = ""
    finish: Finish = Finish.COMPLETE
    input_tokens: int = 0
    output_tokens: int = 0
    warnings: tuple[str, ...] = ()
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    dollars: float | None = None


@runtime_checkable
class Model(Protocol):
    """A language model. `resolve_model` returns one by name, and any object of this shape is one.

    Example:
        ```python
        class Echo:
            name = "echo"
            context_tokens = 8192

            async def complete(self, request, on_text=lambda text: None):
                on_text(request.text)
                return Reply(request.text)
        ```
    """

    @property
    def name(self) -> str:
        """The name that the journal, traces and error messages use."""

    @property
    def context_tokens(self) -> int:
        """The size of the context window, which determines how much data a prompt includes."""

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        """Generate a reply. Several calls may be in progress at once.

        Args:
            request: The messages and the decoding options.
            on_text: Called with each piece of the text as it arrives.

        Returns:
            The whole reply, also if it was cut off or refused.

        Raises:
            ModelError: The model cannot be reached, or the call failed.
        """


def original_name(model: Model) -> str:
    """Return the name of the model that really writes the replies.

    For a recording that is its `recorded_name`. An adapter's `served_name`, which is the model or
    file that its server has reported, is appended in parentheses if it adds anything.
    """
    name: str = getattr(model, "recorded_name", model.name)
    served = PureWindowsPath(getattr(model, "served_name", "")).name  # splits at either slash
    return name if served in name else f"{name} ({served})"
