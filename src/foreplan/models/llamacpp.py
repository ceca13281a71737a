"""The adapter for llama.cpp's native HTTP API, which supports grammars and prefills."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2

from foreplan._util.http import bypasses_proxy
from foreplan._util.text import replace_surrogates
from foreplan.errors import ModelError
from foreplan.models.protocol import (
    Finish,
    Message,
    Prefill,
    Reply,
    Request,
    TextCallback,
    ignore_text,
)
from foreplan.models.transport import NotProcessedError, retry_on

CONTEXT_TOKENS = 8192
MAX_OUTPUT_TOKENS = 1024

_FINAL_CHUNK_FIELDS = ("stop_type", "tokens_evaluated", "tokens_predicted")
_MIN_LOOP_CHARACTERS = 200
_HINTS = {
    400: "Check the model's name, and the server's log.",
    401: "Set FOREPLAN_API_KEY.",
    503: "Wait until it has loaded the model.",
}


class LlamaCppModel:
    """A model on a llama.cpp server.

    Args:
        name: The name under which runs record the model.
        url: The server's base URL.
        api_key: The server's key, if it has one.
        model: Selects a model on a server in router mode. Other servers ignore it.

    Attributes:
        served_name: The model file that the server reports, once a request has been made.
    """

    def __init__(self, name: str, url: str, api_key: str | None = None, model: str = "") -> None:

        self.name = name
        self.context_tokens = CONTEXT_TOKENS
        self.url = url.rstrip("/").removesuffix("/v1")
        self.api_key = api_key
        self.served_name = ""
        self._routing = {"model": model} if model else {}

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        """Generate a reply, with one HTTP request for each constraint of the request's grammar.

        Each of those extends the previous prompt, so the server's cache covers it.
        """
        async with self.connect() as client:
            prompt = await retry_on(
                NotProcessedError, lambda: self.render(client, request.messages)
            )
            self.served_name = self.served_name or await self._model_path(client)
            max_tokens = min(request.max_tokens or MAX_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS)
            constraint = request.grammar("") if request.grammar else None
            prefill = request.prefill or Prefill("")
            text, input_tokens, output_tokens = (
                constraint.after if constraint else prefill.text,
                0,
                0,
            )
            if text:
                on_text(text)
            while True:
                body: dict[str, Any] = {"prompt": prompt + text, "stream": True, **self._routing}
                body |= {
                    "n_predict": max_tokens - output_tokens,
                    "temperature": request.temperature or 0,
                }
                if request.seed is not None:
                    body["seed"] = request.seed
                if prefill.stop:
                    body["stop"] = prefill.stop
                if constraint:
                    body["grammar"] = constraint.gbnf
                elif request.schema:
                    body["json_schema"] = request.schema
                part, final = await _generate(client, body, on_text, bool(request.prefill))
                text += part
                input_tokens = input_tokens or final["tokens_evaluated"]
                output_tokens += final["tokens_predicted"]

                hit_limit = final["stop_type"] == "limit"
                constraint = request.grammar(text) if request.grammar and part else None
                if hit_limit or not constraint or output_tokens >= max_tokens:
                    finish = Finish.CUT_OFF if hit_limit or constraint else Finish.COMPLETE
                    return Reply(
                        text,
                        finish=finish,
                        input_tokens=input_tokens,
                        output_tokens=output_tokens,
                        warnings=self._warnings(request),
                    )
                if constraint.after != text:  # streamed text cannot be retracted, so stop streaming
                    text, on_text = constraint.after, ignore_text

    def _warnings(self, request: Request) -> tuple[str, ...]:
        if request.reasoning_effort in (None, "none"):
            return ()
        return (f"{self.name} runs with reasoning off, so the reasoning effort has no effect.",)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[httpx2.AsyncClient]:
        """Open an HTTP client for the server, and convert its errors to `ModelError`."""
        try:
            async with httpx2.AsyncClient(
                base_url=self.url,
                headers={"Authorization": f"Bearer {self.api_key}"} if self.api_key else None,
                timeout=httpx2.Timeout(3600, connect=10),  # a long prompt takes minutes on a CPU
                trust_env=not bypasses_proxy(self.url),
            ) as client:
                yield client
        except (httpx2.ReadError, httpx2.RemoteProtocolError):
            raise _interrupted() from None
        except httpx2.HTTPError as error:
            raise ModelError(
                f"cannot reach {self.url}: {str(error) or type(error).__name__}. "
                "Check that llama-server is up, or correct --base-url."
            ) from None

    async def render(self, client: httpx2.AsyncClient, messages: Sequence[Message]) -> str:
        """Return the messages as one prompt, formatted by the model's chat template."""
        body = {
            "messages": [
                {"role": message.role, "content": replace_surrogates(message.content)}
                for message in messages
            ],
            "chat_template_kwargs": {"enable_thinking": False},  # replies start with the answer
        }
        response = await client.post("/apply-template", json=body | self._routing)
        await _require_success(response)
        try:
            return str(response.json()["prompt"])
        except (ValueError, LookupError, TypeError):
            raise _not_llamacpp(response) from None

    async def _model_path(self, client: httpx2.AsyncClient) -> str:
        """Return the file that the server has loaded, or an empty string if it does not say.

        A file can have any name, but SmolLM's chat template also names the model.
        """
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            props = dict((await client.get("/props", params=self._routing)).json())
            is_smollm = "named SmolLM" in str(props.get("chat_template"))
            path = str(props["model_path"])
            return f"{path}, a SmolLM" if is_smollm else path
        return ""


async def _generate(
    client: httpx2.AsyncClient, body: dict[str, Any], on_text: TextCallback, is_code: bool
) -> tuple[str, dict[str, Any]]:
    """Stream one completion, and return its text and its final chunk.

    Code that repeats itself is cut off at once, as it would run on for minutes to the limit.
    """
    text = ""
    async with client.stream("POST", "/completion", json=body) as response:
        if response.status_code == 400 and "json_schema" in body:
            del body["json_schema"]  # llama.cpp cannot convert every schema to a grammar
            return await _generate(client, body, on_text, is_code)
        await _require_success(response)
        # Not `aiter_lines`, which also splits at U+2028 and the like, in the middle of JSON.
        async for event in httpx2.EventSource(response, max_event_size=None):
            chunk = _parse_chunk(event.data, response)
            if "error" in chunk:
                raise _server_error(chunk["error"])
            if chunk["content"]:
                text += chunk["content"]
                on_text(chunk["content"])
            if chunk["stop"]:
                return text, chunk
            if is_code and "\n" in chunk["content"] and _is_looping(text):
                return text, dict.fromkeys(_FINAL_CHUNK_FIELDS, 0) | chunk | {"stop_type": "limit"}
    raise _interrupted()


def _is_looping(text: str) -> bool:
    """Return whether a text ends in three copies of a long passage."""
    periods = range(_MIN_LOOP_CHARACTERS, len(text) // 3 + 1)
    return any(text.endswith(text[-period:] * 3) for period in periods)


def _parse_chunk(data: str, response: httpx2.Response) -> dict[str, Any]:
    try:
        chunk = dict(json.loads(data))
    except (ValueError, TypeError):
        raise _not_llamacpp(response) from None
    needed = {"content", "stop", *(_FINAL_CHUNK_FIELDS if chunk.get("stop") else ())}
    if "error" not in chunk and not needed <= chunk.keys():
        raise _not_llamacpp(response)
    return chunk


async def _require_success(response: httpx2.Response) -> None:
    if response.is_success:
        return
    await response.aread()
    try:
        error = dict(response.json()["error"])
    except (ValueError, LookupError, TypeError):
        raise _not_llamacpp(response) from None
    raise _not_llamacpp(response) if response.status_code == 404 else _server_error(error)


def _server_error(error: dict[str, Any]) -> ModelError:
    if error.get("type") == "exceed_context_size_error":
        return ModelError(
            f"the prompt is too long: it has {error['n_prompt_tokens']:,} tokens, and the model's "
            f"context holds {error['n_ctx']:,}. Shorten the goal, or name a larger --model."
        )
    code = error.get("code", 0)
    message = f"llama.cpp answered {code}: {error.get('message')}. {_HINTS.get(code, 'Try again.')}"
    return NotProcessedError(message) if code == 503 else ModelError(message)


def _interrupted() -> ModelError:
    return ModelError("the reply from llama.cpp broke off before its end. Try again.")


def _not_llamacpp(response: httpx2.Response) -> ModelError:
    return ModelError(
        f"{response.url} did not answer as llama.cpp does (status {response.status_code}). "
        "For another kind of server, leave `llamacpp:` out of the model's name."
    )
