"""A refund that waits for approval, is killed as it pays, and is still paid only once.

It runs the commands that a person would type, in a temporary folder. No model is needed.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

HERE = Path(__file__).resolve().parent


def start(command: str, bank_seconds: int = 0) -> subprocess.Popen[bytes]:
    print(f"\n$ foreplan {command}", flush=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FOREPLAN_")}
    return subprocess.Popen(
        [sys.executable, "-m", "foreplan", *command.split()],
        stdin=subprocess.DEVNULL,
        env=environment | {"BANK_SECONDS": str(bank_seconds)},
    )


def rows(table: str) -> list[tuple[object, ...]]:
    with closing(sqlite3.connect("shop.db")) as shop:
        return shop.execute(f"SELECT * FROM {table}").fetchall()


def main() -> None:
    start("exec refund.plan --tools tools.py --input order_id=A-1042").wait()

    paying = start("approve last paid", bank_seconds=600)
    while not rows("refunds") and paying.poll() is None:
        time.sleep(0.05)
    paying.kill()
    paying.wait()
    print("\n(killed, after the money has gone and before Foreplan has heard of it)")

    start("resume last").wait()
    ((number, *_),) = rows("refunds")
    print(f"\n(the shop's database has refund {number}, so it did happen)")
    start(f"settle last paid happened --result {number}").wait()

    print(f"\nrefunds: {len(rows('refunds'))}, mails: {len(rows('outbox'))}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in "tools.py", "refund.plan":
            shutil.copy(HERE / name, name)
        main()
