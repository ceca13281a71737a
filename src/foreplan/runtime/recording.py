"""A model whose calls become events of a run."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass

from foreplan.engine.events import Event, ModelCalled, Warned
from foreplan.models import Model, Reply, Request
from foreplan.models.protocol import Listener, ignore


@dataclass(frozen=True)
class RecordedModel:
    model: Model
    step: str | None
    post: Callable[[Event], None]

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def context_tokens(self) -> int:
        return self.model.context_tokens

    async def complete(self, request: Request, on_text: Listener = ignore) -> Reply:
        reply = await self.model.complete(request, on_text)
        asked = json.dumps([[asdict(message) for message in request.messages], request.schema])
        digest = hashlib.sha256(asked.encode()).hexdigest()
        tokens = reply.input_tokens, reply.output_tokens
        self.post(ModelCalled(self.step, self.name, digest, reply.text, *tokens))
        for warning in reply.warnings:
            self.post(Warned(warning))
        return reply
