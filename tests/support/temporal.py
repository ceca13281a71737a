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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@contextmanager
def dev_server(*options):
    if not (program := os.environ.get("TEMPORAL_CLI") or shutil.which("temporal")):
        pytest.skip("needs `temporal` on the PATH, or named in TEMPORAL_CLI")
    port = free_port()
    address = f"127.0.0.1:{port}"
    start = [program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    probe = [program, "workflow", "list", "--address", address]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*start, *options], **quiet) as server:
        try:
            while subprocess.run(probe, **quiet).returncode:
                assert server.poll() is None, "the Temporal server did not start"
                time.sleep(0.1)
            yield address
        finally:
            server.kill()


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
