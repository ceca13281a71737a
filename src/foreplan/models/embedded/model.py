"""The embedded model: a llama.cpp server that starts on first use and lives with the process."""

import asyncio
import hashlib
import logging
import os
import secrets
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from foreplan._util.concurrency import run_in_thread
from foreplan.engine.budget import Price
from foreplan.errors import ModelError
from foreplan.models.embedded.weights import obtain_weights
from foreplan.models.hub import cache_folder
from foreplan.models.llamacpp import CONTEXT_TOKENS, LlamaCppModel
from foreplan.models.protocol import Message, Reply, Request, TextCallback, ignore_text

_MAX_CACHED_PREFIXES = 2
_LOCK_POLL_SECONDS = 0.02
_DEFAULT_NOTICE = (
    "Using the embedded model, %s. It is small, and its first run takes minutes. "
    "For a stronger one, give --model or model=: ollama:NAME, openai:NAME or anthropic:NAME."
)

logger = logging.getLogger("foreplan")


@dataclass
class Server:
    """A running in-process llama.cpp server.

    Attributes:
        weights: The GGUF file.
        client: The adapter that talks to it.
        process: xllamacpp's server object, which must stay referenced.
        lock: Allows one reply at a time, or each would evict the other's prompt from the cache.
        cached_prefixes: The digests of the prompt prefixes that have been warmed up.
    """

    weights: Path
    client: LlamaCppModel
    process: Any
    lock: threading.Lock = field(default_factory=threading.Lock)
    cached_prefixes: set[str] = field(default_factory=set)


_servers: dict[tuple[str, int], Server] = {}
"""By source and context size."""
_starting = threading.Lock()


class EmbeddedModel:
    """A model that runs in this process. Instances with the same source share one server.

    Args:
        source: A repository on the Hugging Face hub, or the path of a .gguf file.
        is_default: The user named no model, and is told which one is used.
    """

    price = Price(0, 0)

    def __init__(self, source: str, *, is_default: bool = False) -> None:

        self.name = f"local:{source}"
        self.context_tokens = CONTEXT_TOKENS
        self._source = source
        self._is_default = is_default

    def start(self, context_tokens: int = CONTEXT_TOKENS) -> Server:
        """Download, convert and load the model, unless that has been done. This blocks."""
        key = self._source, context_tokens
        with _starting:
            if key not in _servers:
                if self._is_default:
                    logger.warning(_DEFAULT_NOTICE, self._source.rpartition("/")[2])
                weights = obtain_weights(self._source)
                _servers[key] = launch(self.name, weights, context_tokens=context_tokens)
            return _servers[key]

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        size = max(request.context_tokens or 0, CONTEXT_TOKENS)
        server = _servers.get((self._source, size)) or await run_in_thread(
            lambda: self.start(size), name="model loader"
        )
        # The server is shared by every event loop in the process, which rules out asyncio.Lock.
        while not server.lock.acquire(blocking=False):  # noqa: ASYNC110
            await asyncio.sleep(_LOCK_POLL_SECONDS)
        try:
            if request.shared_messages:
                await warm_up(server, request.messages[: request.shared_messages])
            return await server.client.complete(request, on_text)
        finally:
            server.lock.release()


def launch(
    name: str, weights: Path, slots: int | None = None, context_tokens: int = CONTEXT_TOKENS
) -> Server:
    """Start a server. With `slots`, it decodes that many replies at once, at full context each."""
    import xllamacpp

    key = secrets.token_urlsafe()
    settings = xllamacpp.CommonParams()
    settings.model.path = str(weights)
    settings.n_ctx = context_tokens
    if slots:
        settings.n_parallel, settings.n_ctx = slots, context_tokens * slots
    settings.cache_ram_mib = 1024 * (4 if slots else 1)
    if all(device["name"] == "CPU" for device in xllamacpp.get_device_info()):
        # On a CPU flash attention makes generation a third slower, and prompts no faster.
        settings.flash_attn_type = type(settings.flash_attn_type)(0)
    settings.slot_save_path = str(cache_folder("prompts")) + os.sep
    settings.api_keys = [key]  # it listens on loopback, where any local program could reach it
    settings.ui = False
    settings.verbosity = -1
    try:
        process = xllamacpp.Server(settings)
    except RuntimeError as error:
        raise ModelError(
            f"llama.cpp cannot load {weights}. It may be damaged, or too large for the memory. "
            "Delete it and fetch it again, or name another model."
        ) from error
    return Server(weights, LlamaCppModel(name, process.listening_address, key), process)


async def warm_up(server: Server, shared: tuple[Message, ...], slots: int = 1) -> None:
    """Load the KV cache of the shared messages from disk into each slot, or compute and save it.

    Processing the planner's examples takes most of a minute on a CPU.
    """
    async with server.client.connect() as client:
        marker = "\N{OBJECT REPLACEMENT CHARACTER}"
        rendered = await server.client.render(client, [*shared, Message("user", marker)])
        prefix = rendered.partition(marker)[0]
        stat = server.weights.stat()
        identity = f"{server.weights} {stat.st_size} {stat.st_mtime_ns} {prefix}"
        name = hashlib.sha256(identity.encode()).hexdigest()[:32]
        if name in server.cached_prefixes:
            return
        server.cached_prefixes.add(name)
        for slot in range(slots):
            url = f"/slots/{slot}?action="
            if (await client.post(f"{url}restore", json={"filename": name})).is_success:
                continue
            body = {"prompt": prefix, "n_predict": 1, "id_slot": slot}
            await client.post("/completion", json=body)
            temporary = f"{name}.{os.getpid()}"
            if (await client.post(f"{url}save", json={"filename": temporary})).is_success:
                _store_prefix(cache_folder("prompts") / temporary, name)


def _store_prefix(temporary: Path, name: str) -> None:
    """Give a saved KV cache its final name, and delete the oldest ones."""
    try:
        temporary.replace(temporary.with_name(name))
        saved = sorted(temporary.parent.iterdir(), key=lambda file: file.stat().st_mtime)
        for old in saved[:-_MAX_CACHED_PREFIXES]:
            old.unlink()
    except OSError:
        pass  # another process cleaned up first, which costs only time
