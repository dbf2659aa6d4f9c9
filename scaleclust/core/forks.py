"""What a forked child inherits: its parent's memory and duties, but only one of its threads."""

import os
import threading
from collections.abc import Callable
from typing import ParamSpec

Arguments = ParamSpec("Arguments")


def fork_safe_lock() -> threading.RLock:
    """Return a lock that a fork waits for, since no thread of the child would ever release it.

    It is never collected. A fork takes the newest such lock first, and so must any thread.
    """
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock


def in_this_process(action: Callable[Arguments, object]) -> Callable[Arguments, None]:
    """Return the action in a form that does nothing in a forked child."""
    pid = os.getpid()

    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        if os.getpid() == pid:
            action(*arguments, **keywords)

    return guarded
