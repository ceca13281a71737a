"""A plan that pages through an API and polls a job is killed midway, and repeats no call.

It runs the commands that a person would type, in a temporary folder. No model is needed.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from foreplan import Agent

HERE = Path(__file__).resolve().parent
REQUESTS = Path("requests.log")


def start(command: str) -> subprocess.Popen[bytes]:
    print(f"\n$ foreplan {command}", flush=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FOREPLAN_")}
    arguments = [sys.executable, "-m", "foreplan", *command.split()]
    return subprocess.Popen(arguments, stdin=subprocess.DEVNULL, env=environment)


def is_between_polls() -> bool:
    if not REQUESTS.exists():
        return False
    run = Agent().load("last")
    return any(step.status == "waiting" for step in run.steps.values())


def main() -> None:
    running = start("exec export.plan --tools tools.py")
    while running.poll() is None and not is_between_polls():
        time.sleep(0.05)
    running.kill()
    running.wait()
    print("\n(killed inside the second `while` loop; meanwhile the export finishes)")
    Path("job-1.csv").touch()

    start("resume last").wait()
    print(f"\nThe API's log:\n{REQUESTS.read_text(encoding='utf-8')}", end="")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in "tools.py", "export.plan":
            shutil.copy(HERE / name, name)
        main()
