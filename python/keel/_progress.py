"""Shows the progress of long tasks on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Observer = Callable[[str, int, int], object]

_INTERVAL = 0.5


@contextmanager
def observing(observer: Observer | None) -> Iterator[Observer]:
    """Yields the caller's observer, or else one that shows a slow task on a terminal and then erases it."""
    due = time.monotonic() + _INTERVAL
    shown = False

    def show(task: str, done: int, total: int) -> None:
        nonlocal due, shown
        if time.monotonic() >= due and sys.stderr is not None and sys.stderr.isatty():
            due, shown = time.monotonic() + _INTERVAL, True
            share = f" {done / total:.0%}" if total else ""
            print(f"\r{task}{share}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield observer or show
    finally:
        if shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
