"""Leases, which give a run one owner at a time.

Only the process that holds a run's lease appends events to it. The lease expires unless it is
renewed, so another process can take over from one that has died.

The lease's token is a fencing token: every commit checks it. An owner that was presumed dead and
wakes up can therefore store nothing more. A call is stored before it starts, so that owner cannot
start a call either.

Taking, renewing and releasing a lease do not wait for the disk. A power failure that undoes them
also ends the owner. One thread renews all the leases that a process holds in a store.
"""

import json
import os
import secrets
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Set
from contextlib import suppress
from typing import Self

from foreplan.errors import LeaseError, StoreError
from foreplan.store.connection import SharedConnection
from foreplan.store.sqlite import Store

LEASE_SECONDS = 30.0


class _HeldLeases:
    """The leases that this process holds, by their stores' connections."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Hold nothing, as the child of a fork does."""
        self._lock = threading.RLock()
        self._held: dict[SharedConnection, tuple[set[str], threading.Event]] = {}

    def __contains__(self, token: str) -> bool:
        return any(token in tokens for tokens, _ in self._held.copy().values())

    def tokens(self, store: Store) -> Set[str]:
        """Return the tokens of the leases that are held in a store."""
        held = self._held.get(store.connection)
        return held[0] if held else frozenset()

    def add(self, store: Store, token: str) -> None:
        """Hold a lease, and have it renewed."""
        with self._lock:
            if store.connection not in self._held:
                held = set[str](), threading.Event()
                if store.file:  # a thread renews it even while a tool blocks the event loop
                    arguments = store.connection, *held
                    threading.Thread(None, _renew, "leases", arguments, daemon=True).start()
                self._held[store.connection] = held
            self._held[store.connection][0].add(token)

    def remove(self, store: Store, token: str) -> None:
        """Stop holding a lease."""
        with self._lock:
            tokens, all_released = self._held[store.connection]
            tokens.remove(token)
            if not tokens:
                all_released.set()
                del self._held[store.connection]


_HELD = _HeldLeases()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_HELD.forget)


class Lease:
    """A context manager that owns a run, and renews the lease in the background.

    Entering it raises `LeaseError` if the run already has an owner.
    """

    def __init__(self, store: Store, run_id: str) -> None:
        self.run_id = run_id
        self._store = store
        self._token = secrets.token_hex(16)

    def __enter__(self) -> Self:
        try:
            self._acquire()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _acquire(self) -> None:
        with self._store.transaction(flush=False) as database:
            if holder := owner(self._store, self.run_id):
                raise LeaseError(
                    f"run {self.run_id} is being run by {holder}. Wait for it to stop, "
                    f"or stop it with `foreplan cancel {self.run_id}`."
                )
            row = self.run_id, self._token, socket.gethostname(), os.getpid(), _expiry()
            database.execute("REPLACE INTO leases VALUES (?, ?, ?, ?, ?)", row)
            _HELD.add(self._store, self._token)

    def __exit__(self, *_: object) -> None:
        if self._token not in _HELD.tokens(self._store):  # as in the child of a fork
            return
        _HELD.remove(self._store, self._token)
        query = "DELETE FROM leases WHERE run = ? AND token = ?"
        # If this fails, the lease expires by itself.
        with suppress(StoreError), self._store.transaction(flush=False) as database:
            database.execute(query, [self.run_id, self._token])

    @property
    def has_neighbours(self) -> bool:
        """Whether this process owns other runs in the same file, which could share a flush."""
        return self._store.file is not None and len(_HELD.tokens(self._store)) > 1

    def require(self, database: sqlite3.Connection) -> None:
        """Raise `LeaseError` if the lease was lost. Call it in the transaction that needs it."""
        query = "SELECT 1 FROM leases WHERE run = ? AND token = ?"
        is_held = self._token in _HELD.tokens(self._store)
        if not (is_held and database.execute(query, [self.run_id, self._token]).fetchone()):
            raise LeaseError(
                f"another process has taken over run {self.run_id}, so this one has stopped. "
                f"`foreplan show {self.run_id}` shows its status."
            )


def _renew(connection: SharedConnection, tokens: set[str], all_released: threading.Event) -> None:
    # One statement, as each call of SQLite may have to wait for the GIL.
    query = "UPDATE leases SET expires_at = ? WHERE token IN (SELECT value FROM json_each(?))"
    while not all_released.wait(LEASE_SECONDS / 3):
        with (
            suppress(StoreError, sqlite3.Error),
            connection.transaction(flush=False) as database,
        ):
            database.execute(query, [_expiry(), json.dumps(list(tokens))])


def owner(store: Store, run_id: str) -> str | None:
    """Describe the process that owns a run, or return `None` if there is none.

    If a process on this host has died, its lease is ignored even before it expires.
    """
    query = "SELECT token, host, pid, expires_at FROM leases WHERE run = ?"
    for token, host, pid, expires_at in store.rows(query, run_id):
        is_local = host == socket.gethostname()
        if is_local and pid == os.getpid():
            return "this process" if token in _HELD else None
        if expires_at > time.time() and (not is_local or _is_alive(pid)):
            return f"process {pid} on {host}"
    return None


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _expiry() -> float:
    return time.time() + LEASE_SECONDS
