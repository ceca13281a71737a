"""What a model's name, such as `ollama:qwen3:4b`, refers to: its adapter, and its model family."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from foreplan._util.text import suggest
from foreplan.errors import ModelError
from foreplan.models.protocol import Model, original_name
from foreplan.models.transport import read_api_key, validate_base_url

if TYPE_CHECKING:
    from pydantic_ai.models import Model as PydanticModel

ModelLike: TypeAlias = "str | Model | PydanticModel"
"""A model's name, a `Model`, or one of pydantic-ai's model objects."""

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
PROVIDERS = (
    *("local", "llamacpp", "ollama", "vllm", "replay", "openai", "anthropic", "azure"),
    *("google", "bedrock", "openrouter", "groq", "mistral", "deepseek"),
)
"""The best-known providers. pydantic-ai is asked about any other."""
_ALIASES = {
    "gemini": "google",
    # These are the names of pydantic-ai 1.
    "google-gla": "google",
    "google-vertex": "google-cloud",
    "grok": "xai",
}
_OLLAMA_MISTRAL = re.compile(r"mistral:(latest|instruct|text|v?\d)")
_WEAK_FAMILY = "smollm"
_GGUF_HEADER_BYTES = 4096


def resolve_model(name: "ModelLike | None" = None, base_url: str | None = None) -> Model:
    """Return the model with this name. Nothing is loaded or contacted until its first request.

    Args:
        name: `PROVIDER:NAME`, where the provider is `local`, `llamacpp`, `ollama`, `replay`, or
            any of pydantic-ai's, such as `openai`, `anthropic`, `google` or `bedrock`. With a base
            URL, any other name means a model on an OpenAI-compatible server. Defaults to
            `FOREPLAN_MODEL`, and then to the embedded model. A pydantic-ai model object is
            wrapped, and keeps its own server and settings.
        base_url: The server's URL. Defaults to `FOREPLAN_BASE_URL`, and then to the provider's.

    Returns:
        The model.

    Raises:
        ModelError: The name or the URL is invalid, or a required API key or extra is missing.
        InputError: The recording that `replay:` names cannot be read.
    """
    if not isinstance(name, str | None):
        return as_model(name)
    name = name or os.environ.get("FOREPLAN_MODEL")
    if not (name or "").startswith("local:"):
        base_url = base_url or os.environ.get("FOREPLAN_BASE_URL")
    return create_model(name, base_url)


def create_model(name: str | None, base_url: str | None) -> Model:
    """Create a model as `resolve_model` does, but ignore the two environment variables."""
    if base_url:
        validate_base_url(base_url)
    if not name and base_url:
        raise ModelError("a base URL needs the name of a model on that server. Add --model NAME.")
    prefix, _, model = (name or DEFAULT_MODEL).partition(":")
    if not (provider := provider_of(name or DEFAULT_MODEL)):
        if not base_url:
            others = [known for known in PROVIDERS if known != prefix]
            hint = suggest(prefix, others, f"Some providers are {', '.join(PROVIDERS)}.")
            raise ModelError(
                f"`{name}` names no provider. Write PROVIDER:NAME, or add --base-url.{hint}"
            )
        provider, model = "compatible", str(name)
    if not model and provider != "llamacpp":
        raise ModelError(f"`{name}` names no model. Write {provider}:NAME.")

    if provider == "replay":
        from foreplan.models.recording import ReplayModel

        return ReplayModel(model)
    if provider == "local":
        from foreplan.models.embedded import EmbeddedModel

        if base_url:
            raise ModelError("a local: model runs in this process. Leave out the base URL.")
        return EmbeddedModel(model, is_default=not name)
    if provider == "llamacpp":
        from foreplan.models.llamacpp import LlamaCppModel

        url = base_url or "http://127.0.0.1:8080"
        return LlamaCppModel(f"llamacpp:{model}", url, read_api_key("FOREPLAN_API_KEY"), model)

    from foreplan.models.hosted import HostedModel, NamedEndpoint

    return HostedModel(NamedEndpoint(provider, model, base_url))


def provider_of(name: str) -> str | None:
    """Return the provider that a model's name begins with, if it does.

    A name such as `qwen3:4b` or `mistral:7b` is one of Ollama's, and has none.
    """
    prefix, colon, _ = name.partition(":")
    if not colon:  # a server may well call its model `mistral`
        return prefix if prefix == "llamacpp" else None
    if (prefix := _ALIASES.get(prefix, prefix)) in PROVIDERS:
        return None if _OLLAMA_MISTRAL.match(name) else prefix
    from pydantic_ai.providers import infer_provider_class

    try:
        infer_provider_class(prefix)
    except ValueError:
        return None
    except ImportError:
        pass  # it is known, and its adapter says what to install
    return prefix


def as_model(given: object) -> Model:
    """Return a `Model` as it is, and wrap a pydantic-ai model. Raise `ModelError` for others."""
    if isinstance(given, Model):
        return given
    from pydantic_ai.models import Model as PydanticModel

    from foreplan.models.hosted import GivenEndpoint, HostedModel

    if not isinstance(given, PydanticModel):
        raise ModelError(
            f"a {type(given).__name__} is not a model. Give a name such as `openai:NAME`, a "
            "pydantic-ai model, or an object with `name`, `context_tokens` and `complete`."
        )
    return HostedModel(GivenEndpoint(given))


def is_weak(model: Model) -> bool:
    """Return whether a model is a SmolLM, whose writes wait for approval by default.

    The name that the user chose need not say so. A local GGUF file's header counts too, and so
    does the model that a server reports, which is known only after the first request.
    """
    name = original_name(model)
    provider, _, source = name.partition(":")
    if provider != "local":
        return _WEAK_FAMILY in name.lower()
    try:
        with (path := Path(source).expanduser()).open("rb") as file:
            header = file.read(_GGUF_HEADER_BYTES)
    except (OSError, RuntimeError):  # it is a repository
        return _WEAK_FAMILY in name.lower()
    # Other models use SmolLM's tokenizer, whose settings follow those of the model itself.
    about_model = header.partition(b"tokenizer.")[0]
    return _WEAK_FAMILY in path.name.lower() or _WEAK_FAMILY.encode() in about_model.lower()
