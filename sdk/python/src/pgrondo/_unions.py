"""Finds a value that went into JSON as one member of a union and came out as another.

Nothing else that JSON changes counts, such as a subclass's own fields or what an `Any` holds.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

_Part = tuple[list[Any], Any, Any]
"""The hints that a place in a value may have, what was given there, and what was read back."""


def mistaken(hints: list[Any], given: Any, back: Any) -> tuple[type, type] | None:
    """The class of the first such value within `given`, and the class that it has in `back`."""
    if given is back or not (members := [each for hint in hints for each in _members(hint)]):
        return None
    if type(given) is not type(back) and not _is_as_good(given, back):
        was, now = _nearest(members, given), _nearest(members, back)
        if was is not None and now is not None and was is not now:
            return type(given), type(back)
    fitting = [each for each in members if any(_is_a(it, _class_of(each)) for it in (given, back))]
    return next(filter(None, (mistaken(*part) for part in _parts(fitting, given, back))), None)


def _is_as_good(given: Any, back: Any) -> bool:
    """As a `StrEnum`'s text is, or the list that any task gets for a tuple."""
    if type(given) is tuple:
        return type(back) is list
    return isinstance(given, type(back)) and bool(given == back)


def _members(hint: Any) -> list[Any]:
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return [member for each in inner for member in _members(each)]
    if origin is Annotated:
        return _members(inner[0])
    if origin is Literal:
        return [type(each) for each in inner if each is not None]
    # A `type` statement, or a `NewType`.
    for name in ("__value__", "__supertype__"):
        if not isinstance(hint, type) and hasattr(hint, name):
            return _members(getattr(hint, name))
    return [] if hint is NoneType else [hint]


def _class_of(member: Any) -> Any:
    kind = get_origin(member) or member
    return dict if hasattr(kind, "__required_keys__") else kind


def _is_a(value: object, kind: Any) -> bool:
    try:
        return isinstance(value, kind)
    except TypeError:
        return False


def _nearest(members: list[Any], value: object) -> Any:
    """The class of the member that describes `value` best."""
    kinds = [kind for kind in map(_class_of, members) if _is_a(value, kind)]
    return next((kind for kind in type(value).__mro__ if kind in kinds), next(iter(kinds), None))


@lru_cache(maxsize=1024)
def _fields(kind: Any) -> dict[str, Any]:
    """Of a model, a dataclass, a `NamedTuple` or a `TypedDict`."""
    if (fields := getattr(kind, "__pydantic_fields__", None)) is not None:
        return {name: field.annotation for name, field in fields.items()}
    if any(
        hasattr(kind, mark) for mark in ("__dataclass_fields__", "_fields", "__required_keys__")
    ):
        with suppress(NameError, TypeError):
            return get_type_hints(kind)
    return {}


def _parts(members: list[Any], given: Any, back: Any) -> Iterator[_Part]:
    kind: type = type(back)
    if fields := _fields(kind):
        for name, hint in fields.items():
            yield [hint], getattr(given, name, None), getattr(back, name, None)
    elif isinstance(given, Mapping) and isinstance(back, Mapping):
        pairs = [inner for each in members if len(inner := get_args(each)) == 2]
        keys, values = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        named = [_fields(get_origin(each) or each) for each in members]
        for key, twin in zip(given, back, strict=False):
            yield keys, key, twin
            hints = values + [each[key] for each in named if key in each]
            yield hints, given[key], back[key if key in back else twin]
    elif isinstance(given, Sequence | Set) and isinstance(back, Sequence | Set):
        if isinstance(given, str | bytes):
            return
        if isinstance(given, Set):
            given, back = (sorted(it, key=lambda x: (str(x), repr(x))) for it in (given, back))
        lists = [inner for each in members if (inner := get_args(each))]
        for n, (item, twin) in enumerate(zip(given, back, strict=False)):
            yield [it[n if n < len(it) and ... not in it else 0] for it in lists], item, twin
