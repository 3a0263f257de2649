"""A progress bar for long commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. The bar is on stderr, and shows only in a terminal."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    # Redirecting would send what a command prints meanwhile to stderr, past the user's pipe.
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as progress:
        bar = progress.add_task(escape(description), total=1)
        yield lambda done: progress.update(bar, completed=done)
