"""Measuring the memory that some work needs."""

import tracemalloc


def least_peak(work):
    """The lowest of three peaks, since one also counts other threads and whatever is cached on first use."""
    peaks = []
    for _ in range(3):
        tracemalloc.start()
        try:
            work()
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    return min(peaks)
