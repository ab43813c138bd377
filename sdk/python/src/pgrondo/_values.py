"""JSON that keeps every value as it is, or refuses it with the cause."""

import inspect
import json
import re
import secrets
from collections.abc import Coroutine, Mapping
from dataclasses import is_dataclass
from datetime import datetime, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

# The C encoder cannot emit raw text, so a Decimal passes through it as a marked string.
_MARK = secrets.token_hex(12)
_MARKED = re.compile(f'"{_MARK}([^"]*)"')
_UNITS = {
    name: length
    for length, names in (
        (1e-9, "ns"),
        (1e-6, "us"),
        (1e-3, "ms msec msecs millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86_400, "d day days"),
        (604_800, "w week weeks"),
    )
    for name in names.split()
}
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_PART = rf"{_NUMBER}\s*({'|'.join(_UNITS)})(?![a-z])"
# A fraction with a zero at its end, such as the price 19.90, which a float would forget.
_PADDED = re.compile(r"\.\d+0[,}\]]")
_AS_TEXT = (UUID, tzinfo)
_NO_TEXTS = (bytes, dict, list, tuple, set, frozenset, Coroutine)
_TYPED_MODULES = ("datetime", "uuid", "pathlib", "ipaddress")


def _could_be_typed(value: object) -> bool:
    return (
        type(value).__module__.partition(".")[0] in _TYPED_MODULES
        or isinstance(value, Enum | set | frozenset)
        or is_dataclass(value)
        or hasattr(type(value), "__pydantic_core_schema__")
    )


def _encode_other(value: object) -> object:
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"JSON has no {value}")
        if value.adjusted() >= 131_072 or int(value.as_tuple().exponent) < -16_383:
            raise ValueError("a Decimal overflows PostgreSQL's numbers")
        return f"{_MARK}{value}"
    if isinstance(value, Mapping):
        return dict(value)
    advice = advice_for(value) or "convert it to a str, number or dict"
    if _could_be_typed(value):
        advice += ", or if it is an arg or a result, annotate it: App(typed=True) converts those"
    raise TypeError(f"JSON has no {type(value).__name__}; {advice}")


def advice_for(value: object) -> str | None:
    """For the objects that are most often passed by mistake."""
    if inspect.isawaitable(value):
        return "an await is missing"
    if hasattr(value, "_meta") and hasattr(value, "pk"):
        return "pass its primary key, and load the row in the task"
    return "give its kind, as task.kind" if hasattr(type(value), "_as_on_dead") else None


def as_text(value: object) -> str:
    """A name, a key or an id. An enum stands for its value, as it does in JSON."""
    if value.__class__ is str:
        return value
    if isinstance(value, Enum):
        return as_text(value.value)
    # These print as code, which would be stored as a name or would match nothing.
    if callable(value) or isinstance(value, _NO_TEXTS):
        advice = advice_for(value)
        found = f"{type(value).__name__}{'; ' + advice if advice else ''}"
        raise TypeError(f"a name, a key or an id is a text or a number, not a {found}")
    return str(value)


def _decode_fraction(text: str) -> float | Decimal:
    number = float(text)
    if len(text) <= 16 or repr(number) == text:
        return number
    exact = Decimal(text)
    return number if Decimal(repr(number)) == exact else exact


def _decode_padded(text: str) -> float | Decimal:
    return Decimal(text) if text[-1] == "0" and text[-2] != "." else _decode_fraction(text)


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_encode_other
).encode
_decoder = json.JSONDecoder(parse_float=_decode_fraction)
loads = _decoder.decode
load_prefix = _decoder.raw_decode
_load_padded = json.JSONDecoder(parse_float=_decode_padded).raw_decode


def load_frame(text: str) -> dict[str, Any]:
    """A frame. If a number in it ends with a zero, each of its jobs also gets `exact_args`, in
    which that number is a `Decimal`, for the parameters that are annotated so."""
    frame: dict[str, Any] = load_prefix(text)[0]
    if "." in text and _PADDED.search(text) and ("args" in frame or frame.get("type") == "chunk"):
        exact = _load_padded(text)[0]
        for job, twin in zip(frame.get("jobs", [frame]), exact.get("jobs", [exact]), strict=True):
            job["exact_args"] = twin.get("args")
    return frame


def dumps(value: object, what: str) -> str:
    """`value` as JSON that `jsonb` accepts. `what` names it in an error."""
    try:
        text = _encode(value)
    except TypeError as error:
        raise TypeError(f"cannot store {what}: {error}") from None
    except RecursionError:
        raise ValueError(f"cannot store {what}: it is nested too deeply") from None
    except ValueError as error:
        cause = "JSON has no NaN or Infinity" if "Out of range" in str(error) else error
        raise ValueError(f"cannot store {what}: {cause}") from None
    if "\\u0000" in text and "\\u0000" in text.replace("\\\\", ""):
        raise ValueError(f"cannot store {what}: PostgreSQL's JSON cannot hold a NUL character")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            raise ValueError(f"cannot store {what}: a text holds a lone surrogate") from None
    return _MARKED.sub(r"\1", text) if _MARK in text else text


def clean(text: str) -> str:
    """An error or a message, made storable whatever it holds."""
    return text.replace("\0", "\ufffd").encode(errors="backslashreplace").decode()


def seconds(duration: float | str | timedelta) -> float:
    """For a wait that this process times. Every other duration is read by SQL."""
    if not isinstance(duration, str):
        return float(setting(duration))
    text = duration.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(rf"({_PART}[\s,]*)+", text):
        raise ValueError(f'{duration!r} is not a duration: try 90, "250ms" or "1h30m"')
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_PART, text))


def setting(value: object) -> Any:
    """A duration, a time, a zone or a key as SQL takes it; anything else as it is."""
    if isinstance(value, timedelta):
        # The server checks whole numbers sooner than it does 30.0.
        return value.total_seconds() if value.microseconds else int(value.total_seconds())
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(f"{value} has no time zone: use datetime.now(UTC) or pass tzinfo")
        return value.isoformat()
    if isinstance(value, set | frozenset | range):
        return list(value)
    return str(value) if isinstance(value, _AS_TEXT) else value


def settings(values: Mapping[str, object]) -> dict[str, Any]:
    return {name: setting(value) for name, value in values.items()}
