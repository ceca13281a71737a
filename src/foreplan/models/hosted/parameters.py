"""Translation of a `Request` into pydantic-ai's messages, settings and output format.

The model's profile in pydantic-ai decides what is sent. But a profile goes by the model's name,
which says nothing about an Azure deployment or a fine-tune. So a request that the server refuses
for one parameter is built again without it. A `Refusal` records that, and a refused request costs
nothing. The cap on output tokens is only ever renamed or lowered, since limits rely on it.

This module and `errors` import pydantic-ai, so they are themselves imported at the first request.
"""

import re
import warnings
from collections.abc import Collection, Iterator
from enum import StrEnum, auto
from typing import Any, NamedTuple

import pydantic_ai as ai
from openai import omit
from pydantic_ai.models import Model as Client
from pydantic_ai.models import ModelRequestParameters, infer_model_profile
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.output import OutputObjectDefinition

from foreplan._util.text import replace_surrogates
from foreplan.models.hosted.endpoint import SELF_HOSTED, Endpoint, NamedEndpoint
from foreplan.models.protocol import Request

SAMPLING_SETTINGS = (
    *("temperature", "top_p", "top_k", "seed"),
    *("presence_penalty", "frequency_penalty"),
)

# Open models that always reason, and that pydantic-ai's profiles do not mark as such.
_REASONING_NAME = re.compile(r"qwq|gpt-oss|magistral|think|reason|\br1\b", re.IGNORECASE)


class Feature(StrEnum):
    """What a server may refuse, besides one of the `SAMPLING_SETTINGS`."""

    CHAT_API = auto()
    STREAMING = auto()
    STREAMED_USAGE = auto()
    CACHING = auto()
    REASONING_EFFORT = auto()
    MAX_TOKENS_NAME = auto()
    MAX_TOKENS = auto()
    JSON_SCHEMA = auto()
    JSON_OBJECT = auto()


class Refusal(NamedTuple):
    """A `Feature` or sampling setting that the server has refused, and the value if it matters."""

    parameter: str
    value: object = None


class Call:
    """One way to send a request.

    Args:
        request: What to send.
        endpoint: The model's server.
        client: The pydantic-ai model.
        refused: What to leave out.
        has_reasoned: Whether an earlier reply of this model had reasoning.

    Attributes:
        messages: pydantic-ai's messages.
        settings: Its settings, which override those of the client.
        output: Its parameters for the reply's format.
        used: The value of each parameter that the server might refuse.
        warnings: What the user has set, and the call leaves out.
    """

    def __init__(
        self,
        request: Request,
        endpoint: Endpoint,
        client: Client,
        refused: Collection[Refusal],
        *,
        has_reasoned: bool,
    ) -> None:
        self._request, self._endpoint, self._client = request, endpoint, client
        self._refused, self._profile = refused, _profile(client)
        self.used: dict[str, object] = {}
        self.warnings: list[str] = []
        # The prompt in the journal is the whole prompt, so pydantic-ai adds no preamble.
        self.settings: Any = {"framing_announcement": "never"}
        if "max_retries" not in client.unsupported_settings:
            self.settings["max_retries"] = 0  # they would not count against the run's limits
        self._use(Feature.STREAMING)
        if isinstance(client, OpenAIChatModel):
            self._use(Feature.CHAT_API)
            if not self._use(Feature.STREAMED_USAGE):
                self._add_to_body("stream_options", omit)
        elif isinstance(client, OpenAIResponsesModel) and "openai_store" not in endpoint.settings:
            self.settings["openai_store"] = False  # as on Chat Completions
        self._set_max_tokens()
        self._set_max_price()
        self._set_reasoning_effort()
        self._set_sampling(has_reasoned)
        self.messages = list(_messages(request, has_cache_points=self._set_caching()))
        self.output = self._output_format()

    def _use(self, parameter: str, value: object = None) -> bool:
        """Return whether a parameter may be sent. If so, note that it is."""
        if Refusal(parameter, value) in self._refused:
            return False
        self.used[parameter] = value
        return True

    def _add_to_body(self, name: str, value: object) -> None:
        body = self.settings.get("extra_body") or self._endpoint.settings.get("extra_body") or {}
        self.settings["extra_body"] = {**body, name: value}

    def _set_max_tokens(self) -> None:
        caps = self._request.max_tokens, self._endpoint.settings.get("max_tokens")
        if not (cap := min(filter(None, caps), default=0)):
            return
        for parameter, too_many in self._refused:
            if parameter == Feature.MAX_TOKENS and isinstance(too_many, int) and too_many <= cap:
                cap = 1 << ((too_many - 1).bit_length() - 1)  # the next lower power of two
        self.used[Feature.MAX_TOKENS] = self.settings["max_tokens"] = cap
        if isinstance(self._client, OpenAIChatModel) and not self._use(Feature.MAX_TOKENS_NAME):
            names = ["max_completion_tokens", "max_tokens"]
            if not self._profile.get("openai_chat_supports_max_completion_tokens", True):
                names.reverse()
            self._add_to_body(names[0], omit)
            self._add_to_body(names[1], cap)

    def _set_max_price(self) -> None:
        """Keep OpenRouter from choosing a host that charges more than has been reserved."""
        if not (price := self._request.max_price) or self._endpoint.provider != "openrouter":
            return
        own = self._endpoint.settings
        routing = own.get("openrouter_provider") or own.get("extra_body", {}).get("provider", {})
        caps = dict(routing.get("max_price", {}))
        for name, cap in ("prompt", price.input), ("completion", price.output), ("request", 0):
            caps[name] = min(cap, float(caps.get(name, cap)))
        self.settings["openrouter_provider"] = {**routing, "max_price": caps}

    def _set_reasoning_effort(self) -> None:
        if not (effort := self._request.reasoning_effort):
            return
        is_known = _may_think(self._profile) or not self._profile
        is_openai_api = isinstance(self._client, OpenAIChatModel | OpenAIResponsesModel)
        if (is_known or is_openai_api) and self._use(Feature.REASONING_EFFORT, effort):
            if is_known:
                self.settings["thinking"] = effort != "none" and effort
            else:
                self.settings["openai_reasoning_effort"] = effort
        elif effort != "none":
            self._warn(f"the reasoning effort {effort}")

    def _set_sampling(self, has_reasoned: bool) -> None:
        own = self._endpoint.settings
        wanted = {name: own[name] for name in SAMPLING_SETTINGS if name in own}
        if self._request.temperature is not None:
            wanted["temperature"] = self._request.temperature
        elif self._is_greedy(has_reasoned) and self._use("temperature", 0):
            self.settings["temperature"] = 0.0
        for name, value in wanted.items():
            if self._use(name, value):
                self.settings[name] = value
                continue
            self._warn(f"a {name} of {value}")
            if name in own:
                self.settings[name] = None

    def _is_greedy(self, has_reasoned: bool) -> bool:
        """Return whether to ask for a temperature of 0, which makes a reasoning model loop."""
        endpoint = self._endpoint
        if not isinstance(endpoint, NamedEndpoint) or endpoint.provider not in SELF_HOSTED:
            return False
        if _REASONING_NAME.search(endpoint.model):
            return False
        if self.used.get(Feature.REASONING_EFFORT) == "none":
            return not self._profile.get("thinking_always_enabled")
        # vLLM's profiles know the most open models, whichever server runs them.
        profiles = self._profile, infer_model_profile(f"vllm:{endpoint.model}")
        is_known = any(map(_may_think, profiles))
        return not (is_known or has_reasoned or Feature.REASONING_EFFORT in self.used)

    def _set_caching(self) -> bool:
        """Cache what later prompts will begin with, and return whether that takes cache points.

        A cache write costs more than plain input, so the end of a prompt is left out.
        """
        has_own_setting = any("cache" in name for name in self._endpoint.settings)
        if has_own_setting or not self._profile.get("supports_cache"):
            return False
        if not self._use(Feature.CACHING):
            return False
        self.settings["cache"] = {"messages": False}  # just the system prompt
        return True

    def _output_format(self) -> ModelRequestParameters:
        """Ask for JSON in the strictest way that is left. The caller checks the reply anyway."""
        if not (schema := self._request.schema):
            return ModelRequestParameters()
        wanted = OutputObjectDefinition(_with_open_objects(schema), name="answer")
        common: Any = {"output_object": wanted, "prompted_output_template": False}
        native = ModelRequestParameters(output_mode="native", **common)
        if self._can_express(native) and self._use(Feature.JSON_SCHEMA, str(schema)):
            return native
        has_json_mode = self._profile.get("supports_json_object_output")
        if has_json_mode and self._use(Feature.JSON_OBJECT, str(schema)):
            return ModelRequestParameters(output_mode="prompted", **common)
        return ModelRequestParameters()

    def _can_express(self, native: ModelRequestParameters) -> bool:
        """Return whether the provider takes a schema. Some would turn any dict into `{}`."""
        if not self._profile.get("supports_json_schema_output"):
            return False
        try:
            with warnings.catch_warnings(action="ignore"):  # it warns of what is tested here
                sent = self._client.prepare_request(None, native)[1].output_object
        except (ai.AgentRunError, ai.UserError, ValueError, AssertionError):
            return False
        assert sent
        return _has_open_object(sent.json_schema) or not _has_open_object(self._request.schema)

    def _warn(self, setting: str) -> None:
        name = self._endpoint.name
        self.warnings.append(f"{name} does not take {setting}, so it is called without that.")


def _profile(client: Client) -> dict[str, Any]:
    try:
        return dict(client.profile)
    except NotImplementedError:  # a `FallbackModel` has one for each of its models
        return {}


def _may_think(profile: Any) -> bool:
    return bool(profile.get("supports_thinking") or profile.get("thinking_always_enabled"))


def _messages(request: Request, *, has_cache_points: bool) -> Iterator[ai.ModelMessage]:
    """Yield the messages, with cache points after the shared parts and the earlier exchanges."""
    # Not every provider lets a reply hold a cache point, so it goes before the part's last reply.
    points = request.shared_messages - 2, len(request.messages) - 3
    shared_text = replace_surrogates(request.shared_text)
    for position, message in enumerate(request.messages):
        text = replace_surrogates(message.content)
        if message.role == "assistant":
            yield ai.ModelResponse([ai.TextPart(text)])
        elif message.role == "system":
            yield ai.ModelRequest([ai.SystemPromptPart(text)])
        else:
            parts: list[str | ai.CachePoint] = [text]
            rest = text.removeprefix(shared_text)
            if has_cache_points and rest.strip() and rest != text:
                parts, shared_text = [shared_text, ai.CachePoint(), rest], ""
            if has_cache_points and position in points:
                parts.append(ai.CachePoint())
            yield ai.ModelRequest([ai.UserPromptPart(parts if parts[1:] else text)])


def _with_open_objects(schema: Any) -> Any:
    """Say that an object with no listed properties may have any, or pydantic-ai would close it."""
    if isinstance(schema, list):
        return [_with_open_objects(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    is_open = schema.get("type") == "object" and not schema.get("properties")
    parts = {key: _with_open_objects(part) for key, part in schema.items()}
    return {"additionalProperties": True} | parts if is_open else parts


def _has_open_object(schema: Any) -> bool:
    if isinstance(schema, list):
        return any(map(_has_open_object, schema))
    if not isinstance(schema, dict):
        return False
    allows_others = schema.get("additionalProperties", not schema.get("properties")) is not False
    is_open = schema.get("type") == "object" and allows_others
    return is_open or _has_open_object(list(schema.values()))
