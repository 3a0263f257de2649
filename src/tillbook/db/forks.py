"""Telling live objects about `fork`. Python's own hooks cannot be removed, so one set serves them all."""

import os
from weakref import WeakSet

from tillbook.db.threads import real_lock


class ForkAware:
    def watch_forks(self) -> None:
        with _guard:
            _watchers.add(self)

    def before_fork(self) -> None:
        pass

    def after_fork_in_parent(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


_guard = real_lock()
_watchers: WeakSet[ForkAware] = WeakSet()
_forking: list[ForkAware] = []
_inherited: list[object] = []


def abandon(*inherited: object) -> None:
    """Keep the parent's tasks, loops and connections from being collected, which would close them."""
    _inherited.extend(inherited)


def _before() -> None:
    _guard.acquire()
    for watcher in list(_watchers):
        watcher.before_fork()
        _forking.append(watcher)


def _after(hook: str) -> None:
    try:
        while _forking:
            getattr(_forking.pop(), hook)()
    finally:
        _guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before,
        after_in_parent=lambda: _after("after_fork_in_parent"),
        after_in_child=lambda: _after("after_fork_in_child"),
    )
