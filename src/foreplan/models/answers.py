"""Tells a usable reply from one that only looks like it."""

from foreplan.errors import ModelError
from foreplan.models.protocol import Finish, Reply
from foreplan.plan.replies import without_reasoning


def answer_text(reply: Reply) -> str:
    """The reply without its reasoning. Raises `ModelError` if it is not a whole answer."""
    text = without_reasoning(reply.text)
    if reply.finish is Finish.CUT_OFF:
        raise ModelError(
            "the reply was cut off at the token limit. "
            "Keep it shorter, or use a model with a higher limit."
        )
    if reply.finish is Finish.REFUSED:
        raise ModelError("the model refused to answer. Reword the request.")
    if text.strip():
        return text
    if reply.reasoning.strip() or reply.text.strip():
        raise ModelError(
            "the reply has reasoning but its content is empty. The answer must follow the "
            "reasoning: turn thinking off, or check the server's reasoning parser."
        )
    raise ModelError("the reply is empty. Try again, or use another model.")
