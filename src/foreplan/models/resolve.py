"""What a model's name, such as `ollama:qwen3:4b`, refers to: its adapter, and its model family."""

import os
from pathlib import Path

from foreplan._util.text import suggest
from foreplan.errors import ModelError
from foreplan.models.protocol import Model, original_name
from foreplan.models.transport import read_api_key, validate_base_url

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
PROVIDERS = ("local", "llamacpp", "ollama", "openai", "anthropic", "replay")
_WEAK_FAMILY = "smollm"
_GGUF_HEADER_BYTES = 4096


def provider_of(name: str) -> str | None:
    """Return the provider that a model's name starts with, if it starts with one."""
    provider = name.partition(":")[0]
    return provider if provider in PROVIDERS else None


def resolve_model(name: str | None = None, base_url: str | None = None) -> Model:
    """Return the model with this name. Nothing is loaded or contacted until its first request.

    Args:
        name: `PROVIDER:NAME`, where the provider is `local`, `llamacpp`, `ollama`, `openai`,
            `anthropic` or `replay`. With a base URL, any other name means a model on an
            OpenAI-compatible server. Defaults to `FOREPLAN_MODEL`, and then to the embedded model.
        base_url: The server's URL. Defaults to `FOREPLAN_BASE_URL`, and then to the provider's.

    Returns:
        The model.

    Raises:
        ModelError: The name or the URL is invalid, or a required API key is not set.
        InputError: The recording that `replay:` names cannot be read.
    """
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
    provider, _, model = (name or DEFAULT_MODEL).partition(":")
    if provider not in PROVIDERS:
        if not base_url:
            hint = suggest(provider, PROVIDERS, f"The providers are {', '.join(PROVIDERS)}.")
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
    if provider == "ollama" and not base_url:
        base_url = os.environ.get("OLLAMA_BASE_URL") or "http://localhost:11434"
        validate_base_url(base_url, "OLLAMA_BASE_URL")

    from foreplan.models.hosted import HostedModel

    return HostedModel(provider, model, base_url)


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
