"""The name of a call that holds across attempts and restarts."""

import hashlib
import json

from foreplan.engine.state import Task
from foreplan.plan.values import to_jsonable


def call_key(run_id: str, task: Task) -> str:
    # Stored runs depend on this exact text.
    args = json.dumps(to_jsonable(task.args or {}, nan=True))
    asked = f"{run_id} {task.id} {task.tool} {args}"
    return hashlib.sha256(asked.encode()).hexdigest()[:32]
