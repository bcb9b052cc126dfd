"""The limits of one query."""

import contextlib
import threading
import time
from collections.abc import Iterator
from numbers import Real
from typing import Any

from policygraph.errors import InputError, QueryError

DEFAULT_TIMEOUT = 60.0
"""The default limit of a query, in seconds."""

DEFAULT_MEMORY_LIMIT = 2**31
"""The default limit of the process that runs a query, in bytes."""

_LOCK_POLL_SECONDS = 0.01


class Deadline:
    """A point in time, `timeout` seconds from now.

    Raises:
        InputError: `timeout` is not a positive number.
    """

    def __init__(self, timeout: Any) -> None:
        if not isinstance(timeout, Real) or not float(timeout) > 0:
            raise InputError(f"timeout must be a number of seconds above 0, got {timeout!r}.")
        self._timeout = float(timeout)
        self._end_time = time.monotonic() + self._timeout

    def check(self, *_: object) -> None:
        """Raise `QueryError` if the deadline has passed. Arguments are ignored."""
        if time.monotonic() >= self._end_time:
            raise QueryError(
                f"The query exceeded its timeout of {self._timeout:g} seconds. Bound its paths, as "
                "in [:STEP*1..20], use [:STEP* SHORTEST], or raise timeout."
            )

    @contextlib.contextmanager
    def acquire(self, lock: threading.Lock) -> Iterator[None]:
        """Hold `lock`, or raise `QueryError` if the deadline passes while waiting for it."""
        while not lock.acquire(timeout=_LOCK_POLL_SECONDS):
            self.check()
        try:
            yield
        finally:
            lock.release()
