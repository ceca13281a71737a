"""A model whose replies are saved, so that settings which send the same request share its cost."""

import hashlib
import json
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.tasks import read_lines
from foreplan.models import Model, Reply, Request
from foreplan.models.protocol import Finish, TextCallback, ignore_text
from foreplan.prompts import without_date


class CachedModel:
    """Reply from a file where it has the request, and otherwise ask the model and add to it.

    Each repeat of a sampled request has a reply of its own.
    """

    def __init__(self, model: Model, file: Path) -> None:
        self.name, self.context_tokens = model.name, model.context_tokens
        self._model, self._file = model, file
        self._samples = Counter[str]()
        file.touch()
        self._replies = {line["key"]: line["reply"] for line in read_lines(file)}

    async def complete(self, request: Request, on_text: TextCallback = ignore_text) -> Reply:
        asked: list[object] = [
            self.name,
            without_date(request.text),
            request.prefill,
            request.schema,
        ]
        if request.grammar:
            asked.append(request.grammar(""))
        key = hashlib.sha256(repr(asked).encode()).hexdigest()
        if request.temperature:
            self._samples[key] += 1
            key += f" {request.temperature} {self._samples[key]}"
        if saved := self._replies.get(key):
            on_text(saved["text"])
            return replace(Reply(**saved), finish=Finish(saved["finish"]), warnings=())
        reply = await self._model.complete(request, on_text)
        self._replies[key] = asdict(reply)
        with self._file.open("a", encoding="utf-8") as lines:
            print(json.dumps({"key": key, "reply": asdict(reply)}), file=lines)
        return reply
