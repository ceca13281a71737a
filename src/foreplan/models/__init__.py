"""Language models: one small protocol, and adapters that are imported only when they are used."""

from foreplan.models.protocol import (
    Constraint,
    Finish,
    Grammar,
    Message,
    Model,
    Prefill,
    Reply,
    Request,
)
from foreplan.models.resolve import resolve_model
from foreplan.models.settings import ModelSettings

__all__ = [
    "Constraint",
    "Finish",
    "Grammar",
    "Message",
    "Model",
    "ModelSettings",
    "Prefill",
    "Reply",
    "Request",
    "resolve_model",
]
