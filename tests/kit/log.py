"""The output of a process that a test has started."""

import subprocess
from pathlib import Path
from typing import Any

from .waiting import wait_until


class Log:
    """A supervisor writes its log from a thread, so a line can come after any other effect."""

    def __init__(self, path: Path, process: subprocess.Popen[Any]) -> None:
        self.path, self.process = path, process

    def says(self, text: str, times: int = 1) -> str:
        """Waits until it has the text so often, and returns all that it has by then."""

        def look() -> str:
            return log if (log := self._so_far()).count(text) >= times else ""

        return wait_until(f"the log has {times} of {text!r}", look)

    def whole(self) -> str:
        """Only this can show that something was not logged, or not logged again."""
        assert self.process.poll() is not None, "the process may log more: stop it, or use `says`"
        return self._so_far()

    def show(self) -> None:
        """Prints its end, for the report of a test that fails."""
        print(self._so_far()[-5000:])

    def _so_far(self) -> str:
        return self.path.read_text(errors="replace")
