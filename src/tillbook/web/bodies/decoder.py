"""The process that decodes large bodies for a worker. It does one job after another, until its input ends."""

import gc
import os
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import IO, Any

import msgspec

from tillbook.errors import InvalidRequest, TillbookError, TooLarge

MOST_MEMORY = 288 * 2**20
"""The process's memory limit. Bodies are refused long before it, so it caps what a job makes of their values."""


def packed(value: object, *, without_brackets: bool = False) -> pickle.PickleBuffer:
    """Encode a part of a job's result. The worker gets the JSON as `PagedBytes`, and does not decode it."""
    msgspec.json.Encoder().encode_into(value, encoded := bytearray())
    return pickle.PickleBuffer(memoryview(encoded)[1:-1] if without_brackets else encoded)


def _serve(jobs: IO[bytes], results: IO[bytes]) -> None:
    job, arguments, size = pickle.load(jobs)
    jobs.readinto(body := bytearray(size))  # type: ignore[attr-defined]
    parts: list[pickle.PickleBuffer] = []
    outcome = _outcome(job, body, arguments, parts)
    del body
    pickle.dump((outcome, [part.raw().nbytes for part in parts]), results)
    results.writelines(parts)
    results.flush()


def _outcome(job: Callable[..., object], body: bytearray, arguments: Any, parts: list[pickle.PickleBuffer]) -> bytes:
    error: Exception
    try:
        return pickle.dumps(job(body, *arguments), protocol=5, buffer_callback=parts.append)
    except TillbookError as refusal:
        error = refusal.with_traceback(None)
    except RecursionError:
        error = InvalidRequest("The body is nested too deeply.")
    except MemoryError:
        error = TooLarge("The body takes too much memory to read.")
    except Exception:
        error = RuntimeError(traceback.format_exc())
    parts.clear()
    return pickle.dumps(error)


def main() -> None:
    if sys.platform == "linux":
        import resource

        given = resource.getrlimit(resource.RLIMIT_DATA)[0]
        if given == resource.RLIM_INFINITY or given > MOST_MEMORY:
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    if sys.platform != "win32":
        os.nice(5)
    # JSON has no cycles, and the collector would look at a million new objects again and again.
    gc.disable()
    gc.freeze()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        _serve(sys.stdin.buffer, sys.stdout.buffer)
        gc.collect()


if __name__ == "__main__":
    main()
