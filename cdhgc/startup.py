"""What each of our processes does before its heavy imports."""

import atexit
import gc
import os


def configure_gc() -> None:
    """Its sweeps over a million imported objects cost a short job a quarter of its time."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def enable_huge_pages() -> None:
    """Page faults take a fifth of a scan job's time. glibc reads this as each job starts."""
    os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
