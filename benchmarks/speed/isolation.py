"""Run each measurement in its own process, so that none inherits another's heap."""

import asyncio
import gc
import multiprocessing
import pkgutil
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

_PEAK_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass
class Cost:
    seconds: float = 0
    peak_megabytes: float = 0
    """Of the whole process."""
    allocated_megabytes: float = 0
    """The most that the work itself held at one time."""
    cpu_seconds: float = 0


Measurer = Callable[[], AbstractContextManager[Cost]]


def in_fresh_process(address: str, *arguments: Any) -> Any:
    """Await the function at `module:name`, which this process never imports."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_call, address, *arguments).result()


@contextmanager
def measured() -> Iterator[Cost]:
    gc.collect()  # the garbage of the imports is not the work's
    cost, started, cpu_started = Cost(), time.perf_counter(), time.process_time()
    yield cost
    cost.seconds = time.perf_counter() - started
    cost.cpu_seconds = time.process_time() - cpu_started
    cost.peak_megabytes = _peak_megabytes()


@contextmanager
def traced() -> Iterator[Cost]:
    """Measure allocations, since a small run may not raise the process's peak. This is slow."""
    cost = Cost()
    tracemalloc.start()
    yield cost
    cost.allocated_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


def _call(address: str, *arguments: Any) -> Any:
    return asyncio.run(pkgutil.resolve_name(address)(*arguments))


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT_BYTES / 1e6
