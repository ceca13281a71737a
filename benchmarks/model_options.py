"""The model that a benchmark measures."""

import argparse
import asyncio
from pathlib import Path

from benchmarks.reply_cache import CachedModel
from foreplan.models import Model, Reply, Request, resolve_model
from foreplan.models.embedded.model import EmbeddedModel, launch, warm_up
from foreplan.models.embedded.weights import obtain_weights
from foreplan.models.protocol import TextCallback, ignore_text


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="by default the embedded one")
    parser.add_argument("--base-url")
    parser.add_argument("--at-once", type=int, default=1, help="tasks in flight")
    parser.add_argument(
        "--replies", type=Path, help="a file of replies to reuse and add to, which spoils the times"
    )


class _BatchedModel:
    """The embedded model, decoding several replies at once."""

    def __init__(self, name: str, slots: int) -> None:
        self._server = launch(name, obtain_weights(name.partition(":")[2]), slots)
        self._slots, self._warming_up = slots, asyncio.Lock()
        self.name, self.context_tokens = name, self._server.client.context_tokens

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        if shared := request.messages[: request.shared_messages]:
            async with self._warming_up:
                await warm_up(self._server, shared, self._slots)
        return await self._server.client.complete(request, on_text)


def chosen_model(args: argparse.Namespace) -> Model:
    """Return the model to measure. Each concurrent reply of the embedded one takes 1.6 GB."""
    model = resolve_model(args.model, args.base_url)
    if args.at_once > 1 and isinstance(model, EmbeddedModel):
        model = _BatchedModel(model.name, args.at_once)
    return CachedModel(model, args.replies) if args.replies else model
