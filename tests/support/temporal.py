"""A real Temporal server on loopback, and a way to put any test's agents on it."""

import asyncio
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from functools import wraps
from pathlib import Path

import pytest

from foreplan import Agent

# The server's CPU time is half the cost of a test, and threads and partitions only add to it.
_GO_SETTINGS = {"GOMAXPROCS": "1", "GOGC": "300"}
_ONE_PARTITION = (
    *("--dynamic-config-value", "matching.numTaskqueueReadPartitions=1"),
    *("--dynamic-config-value", "matching.numTaskqueueWritePartitions=1"),
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@contextmanager
def dev_server(*options):
    if not (program := os.environ.get("TEMPORAL_CLI") or shutil.which("temporal")):
        pytest.skip("needs `temporal` on the PATH, or named in TEMPORAL_CLI")
    start = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", *_ONE_PARTITION]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    for _ in range(3):  # another test may take one of its ports first
        address = f"127.0.0.1:{(port := free_port())}"
        command = [*start, "--port", str(port), *options]
        probe = [program, "workflow", "list", "--address", address]
        with subprocess.Popen(command, env=os.environ | _GO_SETTINGS, **quiet) as server:
            try:
                while server.poll() is None:
                    if subprocess.run(probe, **quiet).returncode == 0:
                        yield address
                        return
                    time.sleep(0.5)
            finally:
                server.kill()
    pytest.fail("the Temporal server did not start")


class Queue:
    """A private task queue, whose worker serves the agent that was used last."""

    def __init__(self, address):
        from foreplan.temporal import Temporal

        self.address, self.name = address, secrets.token_hex(6)
        self.shared = Path("shared").absolute()
        self.store = Temporal(address, queue=self.name, shared=self.shared)
        self.flags = ["--temporal", address, "--queue", self.name, "--shared", str(self.shared)]
        self._serving = self._worker = None
        self._changing = asyncio.Lock()

    async def serve(self, agent):
        async with self._changing:
            if agent is not self._serving:
                await self.close()
                began = asyncio.get_running_loop().create_future()
                self._serving, self._worker = agent, asyncio.create_task(_work(agent, began))
                await asyncio.wait([began, self._worker], return_when=asyncio.FIRST_COMPLETED)

    async def close(self):
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])
            assert self._worker.cancelled(), self._worker.exception()
            self._serving = self._worker = None

    def use_by_default(self, monkeypatch):
        """Make this queue the store of every agent that names none."""
        create = Agent.__init__
        # That check is a workflow of its own. The tests that name their store still make it.
        monkeypatch.setattr(self.store._client, "_is_folder_shared", True)

        def created(agent, *args, store=None, **options):
            create(agent, *args, store=store or self.store, **options)

        def served(method):
            @wraps(method)
            async def call(agent, *args, **options):
                if agent.runner.store is self.store._client:
                    await self.serve(agent)
                return await method(agent, *args, **options)

            return call

        monkeypatch.setattr(Agent, "__init__", created)
        for name in "run", "execute", "resume", "start", "wait", "undo":
            monkeypatch.setattr(Agent, name, served(getattr(Agent, name)))


async def _work(agent, began):
    from foreplan.temporal import worker

    async with worker(agent, grace=0):
        began.set_result(None)
        await asyncio.Event().wait()
