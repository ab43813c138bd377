"""Stand-ins for the outside world, so that the example runs anywhere."""

import itertools
import time


def send_email(to: str, subject: str) -> None:
    print(f"To: {to} | Subject: {subject}")


def book_parcel(order: int) -> str:
    """The carrier's API, which allows ten calls a second."""
    time.sleep(0.02)
    return f"PARCEL-{order:06}"


def render_report() -> int:
    """A library with a bug: it never returns from native code, so no exception can stop it."""
    return sum(itertools.repeat(0))
