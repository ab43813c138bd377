"""Sends what `logging` would print on the console to the supervisor, as records.

A printed line has lost its level and its job, and a traceback is many of them. Only the last step
changes, for every handler whenever it is made: levels, filters and formatters work as before, and
handlers that write elsewhere are left alone.
"""

import json
import logging
import math
import os
import sys
from typing import Any

from ._attempt import CURRENT, line
from ._channel import Channel
from ._values import clean

# A record is cut at this many characters, and so is the whole of its fields.
_LONGEST = 64_000
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_PLAIN = logging.Formatter()

_print = logging.StreamHandler.emit


def capture(channel: Channel) -> None:
    global _print
    _print = logging.StreamHandler.emit

    def emit(handler: "logging.StreamHandler[Any]", record: logging.LogRecord) -> None:
        if handler.stream not in (sys.__stderr__, sys.__stdout__):
            _print(handler, record)
            return
        try:
            channel.tell(line(_frame(handler, record)))
        except Exception:
            handler.handleError(record)

    setattr(logging.StreamHandler, "emit", emit)  # noqa: B010
    os.register_at_fork(after_in_child=release)


def release() -> None:
    setattr(logging.StreamHandler, "emit", _print)  # noqa: B010


def _frame(handler: logging.Handler, record: logging.LogRecord) -> dict[str, object]:
    formatter = handler.formatter
    # That of `basicConfig` only adds the level and the logger, which the frame has.
    if type(formatter) is logging.Formatter and formatter._fmt == logging.BASIC_FORMAT:
        formatter = None
    message = (formatter or _PLAIN).format(record)
    fields = {name: value for name, value in vars(record).items() if name not in _STANDARD}
    if formatter is not None and (written := _as_object(message)) is not None:
        key = next((key for key in ("message", "msg", "event") if key in written), None)
        message, fields = "" if key is None else str(written.pop(key)), written
    frame: dict[str, object] = {"type": "log"}
    if (run := CURRENT.get()) is not None and not run.is_over:
        frame["id"] = run.frame_id
    frame |= {"level": level_name(record.levelno), "logger": clean(record.name), "feed": False}
    if len(message) > _LONGEST:
        message = f"{message[: _LONGEST // 2]}\n[...]\n{message[-_LONGEST // 2 :]}"
    frame["message"] = clean(message)
    if fields := {name: value for name, value in fields.items() if not name.startswith("_")}:
        frame["fields"] = _plain(fields, [_LONGEST], 0)
    return frame


def _as_object(text: str) -> dict[str, Any] | None:
    try:
        return json.loads(text) if text.startswith("{") else None
    except (ValueError, RecursionError):
        return None


def level_name(level: str | int) -> str:
    """The protocol's name for a level of `logging`. It would drop a record with any other."""
    if not isinstance(level, int):
        level = logging.getLevelNamesMapping().get(str(level).upper(), logging.INFO)
    if level >= logging.WARNING:
        return "error" if level >= logging.ERROR else "warn"
    return "info" if level >= logging.INFO else "debug"


def _plain(value: object, room: list[int], depth: int) -> object:
    """`value` as JSON, whatever it is, and within the room that is left."""
    room[0] -= 8
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float) and abs(value) < 1e300 and not math.isnan(value):
        return value
    if isinstance(value, dict) and depth < 8:
        return {
            _plain(str(name), room, 0): _plain(each, room, depth + 1)
            for name, each in value.items()
            if room[0] > 0
        }
    if isinstance(value, list | tuple) and depth < 8:
        return [_plain(each, room, depth + 1) for each in value if room[0] > 0]
    text = clean(str(value)[: max(room[0], 100)])
    room[0] -= len(text)
    return text
