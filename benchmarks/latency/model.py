"""A model that already knows its replies, and writes them at a constant speed."""

import asyncio
import math
from dataclasses import dataclass

from foreplan.models.protocol import Reply, Request, TextCallback, ignore_text

CHARACTERS_A_TOKEN = 4


def tokens_in(text: str) -> int:
    return math.ceil(len(text) / CHARACTERS_A_TOKEN)


@dataclass(frozen=True)
class ModelSpeed:
    first_token_seconds: float = 0.5
    tokens_a_second: float = 50

    def seconds_for(self, reply: str) -> float:
        return self.first_token_seconds + tokens_in(reply) / self.tokens_a_second


class SimulatedModel:
    """Writes the same script whenever it is asked for a plan, also after a false alarm."""

    name = "simulated"
    context_tokens = 128_000

    def __init__(self, script: str, answer: str, speed: ModelSpeed) -> None:
        self._script, self._answer, self._pace = script, answer, speed

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        clock = asyncio.get_running_loop().time
        started, written = clock(), ""
        reply = self._script if request.prefill else self._answer
        for line in reply.splitlines(keepends=True):
            written += line
            await asyncio.sleep(started + self._pace.seconds_for(written) - clock())
            on_text(line)
        read = tokens_in(request.text)
        return Reply(written, input_tokens=read, output_tokens=tokens_in(written))
