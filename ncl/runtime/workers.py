"""Processes that work for a job, and end with it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager


def _follow_parent() -> None:
    def end_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    # Ctrl-C is the job's to answer. If the job is killed, a worker would wait for ever.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_it, daemon=True).start()


@contextmanager
def workers(count: int) -> Iterator[Executor]:
    # A forked process would hold the job's lock.
    spawning = multiprocessing.get_context("spawn")
    pool = (
        ProcessPoolExecutor(count, spawning, _follow_parent) if count > 1 else ThreadPoolExecutor(1)
    )
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
