"""The name of a call that holds across attempts and restarts."""

import hashlib
import json

from foreplan.engine.state import Task
from foreplan.plan.values import to_jsonable


def call_key(run_id: str, task: Task) -> str:
    step, args = (task.key.step, task.key.args) if task.key else (task.id, task.args or {})
    # Stored runs depend on this exact text.
    asked = f"{run_id} {step} {task.tool} {json.dumps(to_jsonable(args, nan=True))}"
    return hashlib.sha256(asked.encode()).hexdigest()[:32]
