"""Spread independent pieces of work over the job's threads. The result never depends on them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def get_thread_count() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or os.process_cpu_count() or 1)


def map_parallel[T, R](work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return list(iterate_parallel(work, items))


def iterate_parallel[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """The results in order, each as it is ready, so that only a few are held at once."""
    if get_thread_count() == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(get_thread_count()) as pool:
        started: deque[Future[R]] = deque()
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * get_thread_count():
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
