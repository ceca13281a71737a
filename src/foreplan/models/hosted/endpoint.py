"""Where a hosted model is, its API key, and the pydantic-ai model that calls it."""

import asyncio
import inspect
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit

from foreplan._util.http import bypasses_proxy
from foreplan.errors import ModelError
from foreplan.models.transport import read_api_key, validate_base_url

if TYPE_CHECKING:
    import httpx2
    from pydantic_ai.models import Model as Client
    from pydantic_ai.providers import Provider

COMPATIBLE = "compatible"
"""The provider of a model that is named by a base URL alone."""
SELF_HOSTED = (COMPATIBLE, "ollama", "vllm", "litellm")
IMITATED = ("openai", "openai-chat", "openai-responses", "anthropic")
"""The providers whose APIs many local servers offer too."""

# A provider's key is sent only if the model's name has that provider's prefix. For the providers
# that are not listed here, pydantic-ai knows the variables.
_KEY_VARIABLES = {
    COMPATIBLE: ("FOREPLAN_API_KEY",),
    "ollama": ("FOREPLAN_API_KEY", "OLLAMA_API_KEY"),
    "vllm": ("FOREPLAN_API_KEY", "VLLM_API_KEY"),
    "litellm": ("FOREPLAN_API_KEY",),
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "azure-responses": ("AZURE_OPENAI_API_KEY",),
    "cohere": ("CO_API_KEY",),
    "huggingface": ("HF_TOKEN",),
    "xai": ("XAI_API_KEY",),
    "gateway": ("PYDANTIC_AI_GATEWAY_API_KEY", "PAIG_API_KEY"),
}
_URL_VARIABLES = {
    "ollama": "OLLAMA_BASE_URL",
    "vllm": "VLLM_BASE_URL",
    "litellm": "LITELLM_BASE_URL",
    "azure": "AZURE_OPENAI_ENDPOINT",
    "azure-responses": "AZURE_OPENAI_ENDPOINT",
}
# These providers' SDKs need older versions of packages that Foreplan uses, so they are called at
# their OpenAI-compatible addresses.
_COMPATIBLE_URLS = {
    "cohere": "https://api.cohere.ai/compatibility/v1",
    "huggingface": "https://router.huggingface.co/v1",
    "xai": "https://api.x.ai/v1",
}
_DEFAULT_URLS = _COMPATIBLE_URLS | {"ollama": "http://localhost:11434"}
_URL_ARGUMENTS = ("base_url", "azure_endpoint", "api_base")
_EXTRAS = ("bedrock", "google", "groq", "mistral")
_OLLAMA_PORT = ":11434"
_OFFICIAL_HOSTS = (
    ".openai.com",
    ".anthropic.com",
    ".azure.com",
    ".amazonaws.com",
    ".googleapis.com",
)
_PROVIDER_TIMEOUT = 600
_SELF_HOSTED_TIMEOUT = 3600  # it sends nothing while it queues a request or reads the prompt
_IS_IN_CALL = ContextVar("is in a model call", default=False)


class Endpoint(Protocol):
    """What the adapter needs to know about a model's server.

    Attributes:
        name: The name under which runs record the model.
        provider: pydantic-ai's name for the provider, or `COMPATIBLE`.
        model: The provider's name for the model.
        url: The server's address, unless it is the provider's own. It holds no credentials.
        key_variable: The environment variable for the API key, if there is just one way to give it.
        settings: The settings of the user's pydantic-ai model.
    """

    name: str
    provider: str
    model: str
    url: str | None
    key_variable: str | None
    settings: dict[str, Any]

    def client(self, *, responses_api: bool) -> AbstractAsyncContextManager["Client"]:
        """Open the pydantic-ai model for one call, if asked on OpenAI's Responses API."""


def is_ollama(endpoint: Endpoint) -> bool:
    """Return whether the server is an Ollama, going by the model's name or the port."""
    return endpoint.provider == "ollama" or _has_ollamas_port(endpoint.url or "")


def _has_ollamas_port(url: str) -> bool:
    return urlsplit(url).netloc.endswith(_OLLAMA_PORT)


class GivenEndpoint:
    """The `Endpoint` of a pydantic-ai model that the user has built."""

    key_variable: str | None = None

    def __init__(self, given: "Client") -> None:
        self._given = given
        self.provider, self.model = given.system, given.model_name
        self.name = f"{self.provider}:{self.model}"
        self.settings: dict[str, Any] = dict(given.settings or {})
        address = urlsplit(given.base_url or "")
        url: str = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        is_imitation = self.provider in IMITATED and not url.endswith(_OFFICIAL_HOSTS)
        is_own = self.provider in SELF_HOSTED or bypasses_proxy(url) or is_imitation
        self.url = url if address.netloc and is_own else None

    @asynccontextmanager
    async def client(self, *, responses_api: bool) -> AsyncIterator["Client"]:
        async with self._given:  # this renews an HTTP client that another event loop has used
            with _without_boto_retries(self._given):
                yield _on_responses_api(self._given) if responses_api else self._given


class NamedEndpoint:
    """The `Endpoint` of a model that is named as `PROVIDER:NAME`.

    Raises:
        ModelError: The provider's key, address or SDK is missing.
    """

    def __init__(self, provider: str, model: str, base_url: str | None) -> None:
        self.provider, self.model = provider, model
        self.name = model if provider == COMPATIBLE else f"{provider}:{model}"
        self.settings: dict[str, Any] = {}
        self.url = self._sdk_url(base_url or self._url_from_environment())
        variables = _KEY_VARIABLES.get(provider.partition("/")[0])
        variables = variables or self._provider_class().credential_env_vars
        keys = {variable: key for variable in variables if (key := read_api_key(variable))}
        self.key_variable = next(iter(keys or variables), None)
        self._key = next(iter(keys.values()), "")
        if variables and not (self._key or base_url or provider in SELF_HOSTED):
            raise ModelError(
                f"{self.name} needs a key. Set {self.key_variable}, "
                "or name no model to use the embedded one."
            )

    @asynccontextmanager
    async def client(self, *, responses_api: bool) -> AsyncIterator["Client"]:
        """Open a client for one call. It is not reused, as it is tied to one event loop."""
        if self.provider.endswith(("bedrock", "converse")):
            with _without_boto_retries(bedrock := await asyncio.to_thread(lambda: self._bedrock)):
                yield bedrock
            return
        async with self._http_client() as http:
            client = self._model(self._provider(http_client=http))
            # Only there does xAI's cap on output tokens cover reasoning.
            yield _on_responses_api(client) if responses_api or self.provider == "xai" else client

    def _url_from_environment(self) -> str | None:
        if not (variable := _URL_VARIABLES.get(self.provider)):
            # The SDK would find an Ollama by itself, but prompts must be fitted to its context.
            url = self._sdk_variable()
            is_usable = _has_ollamas_port(url) and "@" not in url
            return url if is_usable else _DEFAULT_URLS.get(self.provider)
        if not (url := os.environ.get(variable) or _DEFAULT_URLS.get(self.provider, "")):
            raise ModelError(f"{self.name} needs an address. Add --base-url, or set {variable}.")
        validate_base_url(url, variable)
        return url

    def _sdk_variable(self) -> str:
        """Return the address that the SDK reads from the environment if it is given none."""
        return os.environ.get(f"{self.provider.partition('-')[0].upper()}_BASE_URL", "")

    def _sdk_url(self, url: str | None) -> str | None:
        """Return an address in the form that the SDK expects, whether or not it has the path."""
        root = (url or "").rstrip("/").removesuffix("/v1")
        if not url:
            return None
        if self.provider in ("anthropic", "mistral"):
            return root
        if self.provider in ("groq", "google"):
            return root.removesuffix("/openai").removesuffix("/v1beta")
        if self.provider == "ollama":
            return f"{root}/v1"
        # Azure's older API needs a version, and its current one does not.
        has_version = "OPENAI_API_VERSION" in os.environ
        if self.provider.startswith("azure") and not (has_version or urlsplit(url).path[1:]):
            return f"{root}/openai/v1"
        return url

    def _provider_class(self) -> "type[Provider[Any]]":
        from pydantic_ai.providers import infer_provider_class

        try:
            return infer_provider_class(self.provider)
        except ImportError as error:
            if not (extra := next((name for name in _EXTRAS if name in self.provider), None)):
                raise ModelError(f"{self.name} needs another package. {error}") from None
            raise ModelError(
                f"{self.name} needs the extra `{extra}`: pip install '.[{extra}]' in a clone."
            ) from None

    def _provider(self, **options: Any) -> "Provider[Any]":
        from pydantic_ai.providers.gateway import gateway_provider
        from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

        create: Any
        if self.provider == COMPATIBLE or self.provider in _COMPATIBLE_URLS:
            create = partial(OpenAICompatibleProvider, self.provider)
        elif self.provider.startswith("gateway/"):
            create = partial(gateway_provider, self.provider.removeprefix("gateway/"))
        else:
            create = self._provider_class()
        options |= dict.fromkeys(_URL_ARGUMENTS if self.url else (), self.url)
        if self.key_variable:
            options["api_key"] = self._key or "none"
        known = inspect.signature(create).parameters
        provider: Provider[Any] = create(**{k: v for k, v in options.items() if k in known})
        return provider

    def _model(self, provider: "Provider[Any]") -> "Client":
        from pydantic_ai.models import infer_model
        from pydantic_ai.models.openai import OpenAIChatModel

        if self.provider not in ("openai", *SELF_HOSTED, *_COMPATIBLE_URLS):
            return infer_model(self.name, lambda _: provider)
        profile: Any = {
            # Some servers put a running total in every chunk, or count reasoning only in the total.
            "openai_chat_streaming_repeats_usage_totals": True,
            "openai_chat_completion_tokens_omit_reasoning": True,
        }
        if self.provider != "openai" or is_ollama(self):
            profile |= {
                # Other servers ignore the newer name of max_tokens.
                "openai_chat_supports_max_completion_tokens": False,
                # They constrain the output of any model, whatever its maker's API offers.
                "supports_json_schema_output": True,
                "supports_json_object_output": True,
            }
        return OpenAIChatModel(self.model, provider=provider, profile=profile)

    @cached_property
    def _bedrock(self) -> "Client":
        """boto3's client is slow to make, may look up credentials, and suits any event loop."""
        return self._model(self._provider())

    def _http_client(self) -> "httpx2.AsyncClient":
        import httpx2

        http: Any = httpx2
        if self.provider.endswith("groq"):
            import httpx as http  # its SDK takes only the older client
        timeout = _SELF_HOSTED_TIMEOUT if self.provider in SELF_HOSTED else _PROVIDER_TIMEOUT
        url = self.url or self._sdk_variable()
        is_openai = self.provider.startswith("openai")
        client: httpx2.AsyncClient = http.AsyncClient(
            timeout=http.Timeout(timeout, connect=10),
            trust_env=not bypasses_proxy(url),
            event_hooks={"request": [] if is_openai else [self._drop_openai_headers]},
        )
        return client

    async def _drop_openai_headers(self, request: "httpx2.Request") -> None:
        """Remove the OpenAI account's headers, which OpenAI's SDK sends to any server."""
        if "x-stainless-lang" not in request.headers:  # another SDK has made the request
            return
        lines = (line.partition(":") for line in os.getenv("OPENAI_CUSTOM_HEADERS", "").split("\n"))
        custom = {name.strip().lower(): value.strip() for name, _, value in lines}
        dropped = {name for name, value in custom.items() if request.headers.get(name) == value}
        for name in dropped | {"openai-organization", "openai-project"}:
            request.headers.pop(name, None)
        if self._key and "authorization" in dropped:
            request.headers["authorization"] = f"Bearer {self._key}"
        elif not self._key and self.provider in SELF_HOSTED:
            request.headers.pop("authorization", None)


@contextmanager
def _without_boto_retries(model: "Client") -> Iterator[None]:
    """Stop boto3's own retries, which no limit would count, but not in a client's other uses."""
    if events := getattr(getattr(getattr(model, "client", None), "meta", None), "events", None):
        events.register_first(
            "needs-retry.bedrock-runtime",
            lambda **_: False if _IS_IN_CALL.get() else None,
            unique_id=__name__,
        )
    token = _IS_IN_CALL.set(True)
    try:
        yield
    finally:
        _IS_IN_CALL.reset(token)


def _on_responses_api(chat: "Client") -> "Client":
    from pydantic_ai.models.openai import OpenAIResponsesModel

    assert chat.provider
    return OpenAIResponsesModel(chat.model_name, provider=chat.provider, settings=chat.settings)
