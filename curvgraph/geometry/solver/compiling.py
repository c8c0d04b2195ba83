"""How long this process has spent compiling kernels, which a forecast of time must leave out."""

import threading
import time
from typing import Any

from numba.core import event


class _CompilerClock(event.Listener):
    """A clock that runs while any thread holds numba's compiler lock or waits for it."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting, self.started, self.total = 0, 0.0, 0.0

    def on_start(self, _: Any) -> None:
        with self.lock:
            self.started = self.started if self.waiting else time.monotonic()
            self.waiting += 1

    def on_end(self, _: Any) -> None:
        with self.lock:
            if self.waiting == 1:
                self.total += time.monotonic() - self.started
            self.waiting = max(self.waiting - 1, 0)


_CLOCK = _CompilerClock()
event.register("numba:compiler_lock", _CLOCK)


def seconds_compiling() -> float:
    with _CLOCK.lock:
        return _CLOCK.total + (time.monotonic() - _CLOCK.started if _CLOCK.waiting else 0.0)
