"""A model that runs in this process, on llama.cpp, with no key."""

from foreplan.models.embedded.model import EmbeddedModel

__all__ = ["EmbeddedModel"]
