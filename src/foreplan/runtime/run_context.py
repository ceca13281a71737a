"""A run's context: what its caller tells its tools, such as who is asking.

The context is stored in `RunStarted`, copied to each child run, and sent with each `Attempt`. The
engine's state does not hold it, so no plan can name it and no prompt is built from it.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from foreplan.errors import InputError
from foreplan.plan.values.conversion import to_value
from foreplan.plan.values.secrets import Secret, has_secrets
from foreplan.plan.values.types import Unrepresentable, walk_value
from foreplan.tools.protocol import CURRENT_VAULT


def stored_context(context: Mapping[str, Any] | None) -> dict[str, Any]:
    """Convert a caller's context to the values that the journal stores.

    Raises:
        InputError: It is not a mapping with string keys, or a part of it cannot be stored.
    """
    if context is None:
        return {}
    if not isinstance(context, Mapping) or not all(isinstance(key, str) for key in context):
        raise InputError(
            'the context must be a dict with string keys, such as {"user": "u7"}. '
            "Put any other value under a key."
        )
    stored = {to_value(key): to_value(value) for key, value in context.items()}
    for key, value in stored.items():
        for part in walk_value(value):
            if isinstance(part, Unrepresentable):
                what = (
                    "a secret"
                    if isinstance(part, Secret)
                    else f"an object of type {part.type_name}"
                )
                raise InputError(
                    f"the context is stored with the run, and its `{key}` holds {what}, which "
                    "cannot be stored. Give an id instead, by which a tool can look it up."
                )
    return stored


def context_for_tool(context: dict[str, Any]) -> Mapping[str, Any]:
    """Return a read-only copy, so that nothing that a tool does to it reaches another call."""
    if not context:
        return MappingProxyType({})
    vault = CURRENT_VAULT.get()
    return MappingProxyType(
        vault.reveal(context) if vault and has_secrets(context) else to_value(context)
    )
