"""What every way of running jobs needs to know of an app."""

from collections.abc import Callable
from typing import Any

from .task import Task


class Served:
    schema: str
    _tasks: dict[str, Task[..., Any]]

    def __init__(self) -> None:
        self._on_start: list[Callable[[], object]] = []
        self._on_stop: list[Callable[[], object]] = []
        self._middleware: list[tuple[Callable[[Any, Any], Any], bool]] = []

    def _find_tasks(self) -> None:
        """Import the modules that declare tasks, for an app that knows where they are."""

    def _declaration(self) -> dict[str, Any]:
        raise NotImplementedError
