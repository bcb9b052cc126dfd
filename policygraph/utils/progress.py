"""A progress display for work of unknown length."""

import sys
import time
from typing import Any

lazy from tqdm import tqdm

_DELAY_SECONDS = 2.0


class Progress:
    """Shows a counter on a terminal, once the work has taken more than two seconds."""

    def __init__(self) -> None:
        self._start_time = time.monotonic()
        self._bar: Any = None

    def update(self, description: str, count: int = 1) -> None:
        """Add `count` units of work, and show `description` beside their total."""
        if self._bar is not None:
            self._bar.set_description_str(description, refresh=False)
            self._bar.update(count)
        elif time.monotonic() - self._start_time > _DELAY_SECONDS and sys.stderr.isatty():
            self._bar = tqdm(desc=description, initial=count, unit="", leave=False)

    def close(self) -> None:
        """Erase the display."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def restart(self) -> None:
        """Begin the delay again, for new work."""
        self._start_time = time.monotonic()
