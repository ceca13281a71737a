"""Language models: one small protocol, and adapters that are imported only when they are used."""

from foreplan.models.protocol import Finish, Grammar, Message, Model, Reply, Request
from foreplan.models.resolve import DEFAULT_MODEL, resolve_model

__all__ = [
    "DEFAULT_MODEL",
    "Finish",
    "Grammar",
    "Message",
    "Model",
    "Reply",
    "Request",
    "resolve_model",
]
