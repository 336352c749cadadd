"""What every trial is given."""

import contextlib
import ctypes
import os
import random
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

PROJECT = Path(__file__).resolve().parents[2]
# Generous, since only a failing trial waits this long.
PATIENCE = 180
T = TypeVar("T")


@dataclass
class Trial:
    binary: Path
    folder: Path
    random: random.Random
    is_long: bool
    given_size: int | None
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)

    def size(self, quick: int, long: int) -> int:
        return self.given_size or (long if self.is_long else quick)


def shell(*words: object, check: bool = True) -> subprocess.CompletedProcess[str]:
    outcome = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, check=False, timeout=2 * PATIENCE
    )
    assert outcome.returncode == 0 or not check, f"{words}: {outcome.stdout}{outcome.stderr}"
    return outcome


def system_call(name: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments) != 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


def eventually(what: str, attempt: Callable[[], T | None], pause: float = 0.2) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := attempt()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause)
    return found


@contextlib.contextmanager
def repeating(*steps: Callable[[], object], pause: float = 0) -> Iterator[None]:
    """Repeats each step on a thread of its own while the block runs. A step that fails, fails the block."""
    done, failures = threading.Event(), []

    def repeat(step: Callable[[], object]) -> None:
        try:
            step()
            while not done.wait(pause):
                step()
        except Exception as failure:  # noqa: BLE001
            failures.append(failure)

    threads = [threading.Thread(target=repeat, args=[step], daemon=True) for step in steps]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
