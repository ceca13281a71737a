"""Recognizes the models that are too weak to be trusted with writes: the SmolLM family."""

from pathlib import Path

from foreplan.models.protocol import Model

_FAMILY = "smollm"
_HEADER_BYTES = 4096


def is_weak(model: Model) -> bool:
    """Return whether the model's name, or the header of its GGUF file, says that it is a SmolLM."""
    name = original_name(model)
    provider, _, source = name.partition(":")
    if provider != "local":
        return _FAMILY in name.lower()
    try:
        with (path := Path(source).expanduser()).open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except (OSError, RuntimeError):  # it is a repository
        return _FAMILY in name.lower()
    # Other models use SmolLM's tokenizer, whose settings follow those of the model itself.
    about_model = header.partition(b"tokenizer.")[0]
    return _FAMILY in path.name.lower() or _FAMILY.encode() in about_model.lower()


def original_name(model: Model) -> str:
    """Return the model's name, or for a recording, the name of the model that was recorded."""
    name: str = getattr(model, "recorded_name", model.name)
    return name
