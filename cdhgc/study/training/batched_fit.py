"""Carry out many fits at once, so that their networks train together.

A `Fit` is a generator. It yields the networks that it needs trained, is resumed once they are,
and returns its result. Its own work runs on one thread, so no result depends on how many there are.
"""

import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import batched
from typing import TYPE_CHECKING, Any

from cdhgc.study.cohort import Cohort

if TYPE_CHECKING:
    from cdhgc.study.training.stack import Member

type Fit[T] = Generator[list["Member"], None, T]

_BYTES_AT_ONCE = 2 * 10**9
_MOST_AT_ONCE = 40


def count_concurrent_fits(cohort: Cohort, *, on_cpu: bool = False) -> int:
    """How many fits to these subjects may be under way. Each holds 2.5 times their matrices."""
    size = sum(stack.nbytes for stack in cohort.matrices.values())
    count = min(max(_BYTES_AT_ONCE // size, 1), _MOST_AT_ONCE)
    if not on_cpu:
        return count
    # Several for each thread, which take turns; or, of large ones, one each if memory is ample.
    threads, memory = _get_thread_count(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(min(count, 4 * threads - 3), min(threads, memory // (10 * size)))


def run_fits[T](fits: Iterable[Fit[T]], at_once: int = 1) -> Iterator[T]:
    """The results, in order."""
    for group in batched(fits, at_once):
        with _open_thread_pool() as threads:
            joint = combine_fits(group, threads.map)
            while not isinstance(members := _advance_fit(joint), StopIteration):
                from cdhgc.study.training.loop import train_members

                train_members(members, threads)
                del members  # Their inputs are large.
        yield from members.value


def run_fit[T](fit: Fit[T]) -> T:
    return next(run_fits([fit]))


def combine_fits[T](
    fits: Sequence[Fit[T]], each: Callable[..., Iterable[Any]] = map
) -> Fit[list[T]]:
    """Several fits as one, which yields all their networks at once."""
    results: dict[Fit[T], T] = {}
    while waiting := [fit for fit in fits if fit not in results]:
        members = []
        for fit, outcome in zip(waiting, each(_advance_fit, waiting), strict=True):
            if isinstance(outcome, StopIteration):
                results[fit] = outcome.value
            else:
                members += outcome
        if members:
            yield members
    return [results[fit] for fit in fits]


def _get_thread_count() -> int:
    """What OMP_NUM_THREADS, joblib or the caller has allowed the numerical libraries."""
    from threadpoolctl import threadpool_info

    return min((library["num_threads"] for library in threadpool_info()), default=1)


def _advance_fit(fit: Fit[Any]) -> list["Member"] | StopIteration:
    try:
        return next(fit)
    except StopIteration as end:
        return end.with_traceback(None)


@contextmanager
def _open_thread_pool() -> Iterator[ThreadPoolExecutor]:
    """The job's threads, with the numerical libraries held to one inside each."""
    import scipy.linalg  # noqa: F401  Its BLAS can be limited only once it is loaded.
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController()
    # OpenMP keeps a limit for each thread.
    threads = ThreadPoolExecutor(_get_thread_count(), initializer=lambda: libraries.limit(limits=1))
    with ExitStack() as afterwards:
        if torch := sys.modules.get("torch"):
            afterwards.callback(torch.set_num_threads, torch.get_num_threads())
        afterwards.enter_context(libraries.limit(limits=1))
        if torch:
            torch.set_num_threads(1)
        afterwards.callback(threads.shutdown, cancel_futures=True)
        yield threads
