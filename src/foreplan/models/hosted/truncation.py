"""Detection of a server that has silently dropped part of a prompt.

Ollama does that by default. It leaves out the oldest messages until the rest fit, cuts a single
message that is too long, and forgets the start of the prompt when the reply fills the context.
Its Chat Completions endpoint has no way to forbid that, or to ask for a larger context. Only the
token counts show what happened.
"""

import logging
import os
from contextlib import suppress
from functools import cache

from foreplan._util.http import bypasses_proxy
from foreplan.models.hosted.endpoint import Endpoint, is_ollama
from foreplan.models.protocol import Reply, Request
from foreplan.plan.values.preview import estimated_tokens

_OLLAMA_CONTEXT_TOKENS = 4096
_SMALLEST_CONTEXT_TOKENS = 2048
_TEMPLATE_TOKENS = 4
_PROBE_SECONDS = 2
_OLLAMA_REMEDY = (
    "Raise Ollama's context length with OLLAMA_CONTEXT_LENGTH or num_ctx, "
    "and give the same number as --context-tokens."
)
_REMEDY = (
    "Raise the server's context length, with --ctx-size for llama.cpp or --max-model-len for "
    "vLLM, or give it as --context-tokens."
)


def ollama_context_tokens() -> int:
    """Return the context size that an Ollama in this environment has by default."""
    setting = os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
    return (int(setting) if setting.isdecimal() else 0) or _OLLAMA_CONTEXT_TOKENS


async def truncation_warning(
    endpoint: Endpoint, request: Request, reply: Reply, fitted_to: int
) -> str | None:
    """Return a warning if the model has probably not seen all of the prompt.

    `fitted_to` is the context size that the prompt was made for.
    """
    if not (counted := reply.input_tokens):
        return None
    least = len(" ".join(request.text.split()).encode(errors="replace")) // 4
    fills_a_context = counted < least and (counted + 1) % _SMALLEST_CONTEXT_TOKENS <= 1
    if least >= 1000 and (counted < least * 0.6 or fills_a_context):
        return (
            f"About {least:,} tokens were sent to {endpoint.name}, but it counted {counted:,}, so "
            "it probably dropped part of the prompt. "
            f"{_OLLAMA_REMEDY if is_ollama(endpoint) else _REMEDY}"
        )
    if not is_ollama(endpoint):
        return None
    sent = estimated_tokens(request.text) + _TEMPLATE_TOKENS * len(request.messages)
    used = counted + reply.output_tokens
    if max(sent, used) <= _SMALLEST_CONTEXT_TOKENS:
        return None
    reported = await _loaded_context(endpoint)
    context = reported or fitted_to
    if context > fitted_to == _OLLAMA_CONTEXT_TOKENS and not request.context_tokens:
        _suggest_context(endpoint.name, context)
    if counted <= context < sent:
        loss = "may have dropped the earliest messages of a longer prompt"
    elif reported and used > reported:
        loss = "dropped the start of a prompt to make room for its reply"
    else:
        return None
    return f"{endpoint.name} has a context of {context:,} tokens, and {loss}. {_OLLAMA_REMEDY}"


@cache
def _suggest_context(name: str, tokens: int) -> None:
    logging.getLogger("foreplan").warning(
        "%s has a larger context than Ollama's default. To use all of it: --context-tokens %d",
        name,
        tokens,
    )


async def _loaded_context(endpoint: Endpoint) -> int | None:
    """Return the context size with which Ollama has loaded the model, if it says."""
    import httpx2

    url = f"{(endpoint.url or '').rstrip('/').removesuffix('/v1')}/api/ps"
    names = endpoint.model.lower(), f"{endpoint.model}:latest".lower()
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError):
        async with httpx2.AsyncClient(trust_env=not bypasses_proxy(url)) as http:
            response = await http.get(url, timeout=_PROBE_SECONDS)
        for loaded in response.json()["models"]:
            if loaded["name"].lower() in names:
                return int(loaded["context_length"])
    return None
