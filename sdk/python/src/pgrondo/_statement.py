"""A call to the queue's SQL functions, in the one shape that every driver can run.

Every parameter is text and the answer is one text value that holds JSON, so neither a
driver's type mapping nor an application's custom codecs can change a value on the way.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from ._values import as_text, loads

T = TypeVar("T")
Style = Literal["dollar", "percent", "colon"]

# The oldest version of the schema that has all that this package calls.
_VERSION = 1


class Statement(NamedTuple, Generic[T]):
    """`decode` turns the answer into the outcome, or into the next statement to run."""

    schema: str
    expression: str
    params: tuple[object, ...]
    decode: "Callable[[Any], T | Statement[T]]"
    checks_version: bool = False

    def sql(self, style: Style) -> str:
        return _render(self.schema, self.expression, style, self.checks_version)

    def values(self) -> list[str | None]:
        return [None if param is None else as_text(param) for param in self.params]

    def answer(self, text: str | None) -> "T | Statement[T]":
        return self.decode(None if text is None else loads(text))


def rows(query: str) -> str:
    """An expression for all rows of `query`, in its order."""
    return f"ARRAY(SELECT to_jsonb(r) FROM ({query}) r)"


def row(query: str) -> str:
    """An expression for the one row of `query`, or null."""
    return f"(SELECT to_jsonb(r) FROM ({query}) r)"


def as_is(value: Any) -> Any:
    return value


def nothing(_: object) -> None:
    return None


@lru_cache(maxsize=512)
def _render(schema: str, expression: str, style: Style, checks_version: bool) -> str:
    quoted = '"' + schema.replace('"', '""') + '".'
    if style == "colon":
        quoted = quoted.replace(":", "\\:")

    def fill(match: re.Match[str]) -> str:
        if (n := match[1]) is None:
            return quoted
        mark = {"dollar": f"${n}", "percent": f"%(p{n})s", "colon": f":p{n}"}[style]
        return f"CAST({mark} AS text)"

    check = f" WHERE pgrondo.check_version({_VERSION})" if checks_version else ""
    text = f"SELECT to_jsonb({expression})::text AS answer{check}"
    return re.sub(r"pgrondo\.|\$(\d+)", fill, text)
