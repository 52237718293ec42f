"""Prints the seconds that it takes to read a file from the page cache into new memory."""

import contextlib
import mmap
import sys
import time
from pathlib import Path


def time_copy(path: Path) -> float:
    start = time.monotonic()
    with path.open("rb") as file, mmap.mmap(-1, path.stat().st_size, flags=mmap.MAP_PRIVATE) as memory:
        with contextlib.suppress(OSError):  # Not every kernel has huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE)
        file.readinto(memory)
        return time.monotonic() - start


if __name__ == "__main__":
    print(min(time_copy(Path(sys.argv[1])) for _ in range(2)))  # The first fills the page cache.
