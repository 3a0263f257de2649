"""Real processes that share a ledger."""

import subprocess
import sys
import textwrap
from contextlib import contextmanager


@contextmanager
def python(script, *arguments):
    """A running script with pipes to it. It is killed afterwards, if it has not ended."""
    command = [sys.executable, "-u", "-c", textwrap.dedent(script), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def start_together(processes):
    """For scripts that print a line when they are ready, and then read one. Answers with what each prints next."""
    for process in processes:
        assert process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    outputs = [process.communicate(timeout=60)[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return outputs
