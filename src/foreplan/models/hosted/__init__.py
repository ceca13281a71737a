"""Models behind an API, at any provider that pydantic-ai supports or an OpenAI-compatible server.

`endpoint` makes the connection, `parameters` builds a request, and `model` sends it and reads the
reply. `errors`, `keys`, `prices` and `truncation` deal with the outcome.
"""

from foreplan.models.hosted.endpoint import GivenEndpoint, NamedEndpoint
from foreplan.models.hosted.model import HostedModel

__all__ = ["GivenEndpoint", "HostedModel", "NamedEndpoint"]
