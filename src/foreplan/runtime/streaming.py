"""Stores a model's reply in pieces while it is written, so that any process can follow it.

Tokens are collected for a moment, and then emitted as one `ReplyStreamed`. The end of a reply is
in its `ModelCalled`, so a reply that takes less than that moment adds no event.
`agents.streamed_text` reads the pieces back.

A planner follows the reply too, to start its first reads. `complete_concealed` makes the call,
and keeps secrets out of all three: the pieces, what the planner sees, and the whole reply.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from foreplan.engine.events import Event, ReplyStreamed
from foreplan.models import Model, Reply, Request
from foreplan.models.protocol import TextCallback, ignore_text
from foreplan.models.recording import CONCEAL_REPLY
from foreplan.models.transport import DiscardedReplyError
from foreplan.runtime.secrets import Vault

PIECE_SECONDS = 0.1
"""How long tokens are collected. Each piece costs a commit."""

_GROWTH = 1.02
"""Each look for secrets reads the whole reply, so a long one is passed on in ever larger pieces."""


@dataclass
class ReplyWriter:
    """Emits the text of one model call. It must be closed.

    Attributes:
        number: The call's number.
        emit: Sends an event to the run's driver.
        vault: The secrets to keep out of the pieces.
        seconds: How long to collect tokens for each piece.
    """

    number: int
    emit: Callable[[Event], object]
    vault: Vault
    seconds: float
    _text: str = ""
    _emitted: str = ""
    _timer: asyncio.TimerHandle | None = None

    def __post_init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def write(self, text: str) -> None:
        """Take the next tokens."""
        self._text += text
        self._timer = self._timer or self._loop.call_later(self.seconds, self._flush)

    def close(self, reply: str | None) -> None:
        """Stop emitting, given the whole reply or `None` if the call has failed."""
        if self._timer:
            self._timer.cancel()
        if reply and (concealed := self.vault.conceal(reply)) != reply:
            self.emit(ReplyStreamed(self.number, concealed, is_whole=True))

    def _flush(self) -> None:
        self._timer, text = None, self.vault.conceal_unfinished(self._text)
        if len(text) > len(self._emitted) and text.startswith(self._emitted):
            self.emit(ReplyStreamed(self.number, text[len(self._emitted) :]))
            self._emitted = text


@dataclass
class ConcealingListener:
    """Passes the tokens of one reply on to `on_text`, with a reference in place of each secret."""

    vault: Vault
    on_text: Callable[[str], object]
    _text: str = ""
    _passed: str = ""
    _length_checked: int = 0

    def write(self, text: str) -> None:
        """Take the next tokens. An end that may start a secret is held back."""
        self._text += text
        if "\n" in text or len(self._text) > self._length_checked * _GROWTH:
            self._length_checked = len(self._text)
            self._pass_on(self.vault.conceal_unfinished(self._text, self.vault.conceal_reply))

    def finish(self) -> None:
        """Pass on what was held back, since the reply is complete."""
        self._pass_on(self.vault.conceal_reply(self._text))

    def _pass_on(self, text: str) -> None:
        if len(text) > len(self._passed) and text.startswith(self._passed):
            new, self._passed = text[len(self._passed) :], text
            self.on_text(new)


async def complete_concealed(
    model: Model,
    request: Request,
    vault: Vault | None,
    writer: ReplyWriter | None,
    on_text: TextCallback,
    *,
    is_prose: bool,
) -> Reply:
    """Call a model, and replace each secret that it writes, whether streamed or returned.

    Unless the reply `is_prose`, it may be code, in which a secret that is a common word is left.
    """
    is_needed = vault and not vault.is_empty and on_text is not ignore_text
    listener = ConcealingListener(vault, on_text) if vault and is_needed else None

    def listen(text: str) -> None:
        if writer:
            writer.write(text)
        (listener.write if listener else on_text)(text)

    def conceal(reply: Reply) -> Reply:
        if not vault:
            return reply
        text = (vault.conceal if is_prose else vault.conceal_reply)(reply.text)
        return replace(reply, text=text, reasoning=vault.conceal(reply.reasoning))

    outer = CONCEAL_REPLY.set(conceal)
    try:
        reply = await model.complete(request, listen)
    except DiscardedReplyError as error:
        error.reply = conceal(error.reply)
        raise
    finally:
        CONCEAL_REPLY.reset(outer)
    if listener:
        listener.finish()
    return conceal(reply)
