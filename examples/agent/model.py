"""Stands in for a language model's API, with the faults that a real one has."""

import sys
import time
from collections.abc import Iterator

SOURCES = {
    "almanac": "Tides rise twice a day.",
    "atlas": "The highest are in the Bay of Fundy.",
    "paywall": None,
}
_refusals_left = 1


class TooManyRequests(Exception):
    retry_after = 0.5


class Unreadable(Exception):
    pass


def _charge(call: str) -> None:
    print(f"model call: {call}", file=sys.stderr, flush=True)


def plan(question: str) -> list[str]:
    _charge("plan")
    return list(SOURCES)


def summarize(source: str) -> str:
    global _refusals_left
    if _refusals_left:
        _refusals_left -= 1
        raise TooManyRequests
    _charge(f"summarize {source}")
    if (summary := SOURCES[source]) is None:
        raise Unreadable(f"{source} cannot be read")
    return summary


def write(notes: list[str]) -> Iterator[str]:
    _charge("write")
    for word in " ".join(notes).split():
        time.sleep(0.02)
        yield f"{word} "
