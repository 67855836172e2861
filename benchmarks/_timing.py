"""Timing on one thread, so that every contender has the same means."""

import time

import torch
from threadpoolctl import threadpool_limits


def timed(job, repeats=1):
    """Return what `job` returns, and its least processor time in seconds."""
    torch.set_num_threads(1)
    times = []
    with threadpool_limits(1):
        for _ in range(repeats):
            start = time.process_time()
            result = job()
            times.append(time.process_time() - start)
    return result, min(times)
