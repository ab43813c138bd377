"""Converts args and results between their annotations and JSON.

A typed app does that with pydantic, which is imported when a value first needs it. Any other app
converts only what is annotated `Decimal`, since JSON cannot tell one from a float.
"""

import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from functools import cached_property, lru_cache, partial
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from ._unions import mistaken
from ._values import advice_for

_EMPTY = inspect.Parameter.empty
_SCALARS = (str, int, float, bool, NoneType)
# What pydantic writes in the place of a SecretStr or SecretBytes.
_MASK = "**********"


def _pydantic() -> Any:
    try:
        import pydantic
    except ImportError:
        raise ImportError("typed values need pydantic: pip install 'pgrondo[typed]'") from None
    return pydantic


class Codec:
    """This one leaves values as they are. `what` names a value in an error."""

    @property
    def holds_decimals(self) -> bool:
        return False

    def encode(self, value: object, what: str) -> Any:
        return value

    def decode(self, stored: Any, what: str) -> Any:
        return stored

    def encode_arg(self, value: object, what: str) -> Any:
        """`encode`, which also refuses what every attempt of the job would fail to decode."""
        return value

    def encode_result(self, value: object, what: str) -> Any:
        """`encode`, which also refuses what would be decoded as another member of a union."""
        return value


PLAIN = Codec()


class _Decimals(Codec):
    def __init__(self, hint: Any) -> None:
        self._hint = hint

    @property
    def holds_decimals(self) -> bool:
        return True

    def decode(self, stored: Any, what: str) -> Any:
        return _as_decimals(self._hint, stored)


def _has_decimal(hint: Any) -> bool:
    return hint is Decimal or any(map(_has_decimal, get_args(hint)))


def _as_decimals(hint: Any, value: Any) -> Any:
    origin, inner = get_origin(hint), [each for each in get_args(hint) if each is not NoneType]
    if origin is Annotated or (origin in (Union, UnionType) and len(inner) == 1):
        return _as_decimals(inner[0], value)
    if hint is Decimal and type(value) in (int, float, str):
        with suppress(InvalidOperation):
            return Decimal(str(value))
    elif type(value) is list and inner and inner[1:] in ([], [...]):
        return [_as_decimals(inner[0], each) for each in value]
    elif type(value) is list and origin is tuple and len(inner) == len(value):
        return list(map(_as_decimals, inner, value))
    elif type(value) is dict and len(inner) == 2 and origin not in (Union, UnionType):
        return {key: _as_decimals(inner[1], each) for key, each in value.items()}
    return value


class _Annotated(Codec):
    def __init__(self, hint: Any) -> None:
        self._hint = hint
        self._scalar = hint if hint in _SCALARS else None

    @cached_property
    def _adapter(self) -> Any:
        """None for a class that pydantic does not know, whose values must be JSON as they are."""
        pydantic = _pydantic()
        # NaN must stay NaN, to be refused. Models take no such setting, but have their own.
        for config in ({"ser_json_inf_nan": "constants"}, None):
            with suppress(pydantic.PydanticUserError):
                return pydantic.TypeAdapter(self._hint, config=config)
        return None

    @cached_property
    def _sorts(self) -> set[str]:
        """Pydantic's names for all that the hint holds, down to the fields of its models."""
        if self._scalar is not None or self._adapter is None:
            return set()
        sorts, seen, left = set(), set(), [self._adapter.core_schema]
        while left:
            if id(node := left.pop()) in seen:
                continue
            seen.add(id(node))
            if isinstance(node, Mapping):
                left.extend(node.values())
                if isinstance(sort := node.get("type"), str):
                    sorts.add(sort)
            elif isinstance(node, list | tuple):
                left.extend(node)
        return sorts

    @property
    def holds_decimals(self) -> bool:
        return "decimal" in self._sorts

    def encode(self, value: object, what: str) -> Any:
        return self._write(value, what)[1]

    def _write(self, value: object, what: str) -> tuple[Any, Any]:
        """The value as the annotation makes it, and its JSON."""
        if value.__class__ is self._scalar or self._adapter is None:
            return value, value
        checked = self._validate(value, f"cannot store {what}")
        try:
            stored = self._adapter.dump_python(
                checked, mode="json", by_alias=False, round_trip=True, warnings="error"
            )
        except ValueError as error:
            raise TypeError(f"cannot store {what}: {error}") from None
        if _MASK in repr(stored) and self.decode(stored, what) != checked:
            raise ValueError(f"cannot store {what}: it holds a secret, which would arrive masked")
        return checked, stored

    def decode(self, stored: Any, what: str) -> Any:
        return self._read(stored, f"cannot read {what}")

    def _read(self, stored: Any, failure: str) -> Any:
        if stored.__class__ is self._scalar or self._adapter is None:
            return stored
        # A strict model would refuse the text that stands for its UUID.
        return self._validate(stored, failure, strict=False, by_name=True)

    def encode_arg(self, value: object, what: str) -> Any:
        checked, stored = self._write(value, what)
        back = self._read(stored, f"cannot store {what}: pydantic cannot read back its own JSON")
        if "union" in self._sorts:
            self._compare(checked, back, what)
        return stored

    def encode_result(self, value: object, what: str) -> Any:
        checked, stored = self._write(value, what)
        if "union" in self._sorts:
            try:
                back = self.decode(stored, what)
            except Exception:
                # Its reader may be no Python program, and one that is will get this error.
                return stored
            self._compare(checked, back, what)
        return stored

    def _compare(self, checked: object, back: object, what: str) -> None:
        if classes := mistaken([self._hint], checked, back):
            given, arrives = (each.__name__ for each in classes)
            raise TypeError(
                f"cannot store {what}: its {given} would arrive as {arrives}, since JSON does not "
                "tell these members of a union apart. Annotate one type, or make the members "
                "models that differ in a Literal field"
            )

    def _validate(self, value: object, failure: str, **how: bool) -> Any:
        try:
            return self._adapter.validate_python(value, **how)
        except _pydantic().ValidationError as error:
            # Pydantic's own text quotes the input, which may be a secret.
            problems = [
                ": ".join(filter(None, [".".join(map(str, each["loc"])), each["msg"]]))
                for each in error.errors()[:5]
            ]
            if advice := advice_for(value):
                problems.append(f"it is a {type(value).__name__}: {advice}")
            raise TypeError(f"{failure}: {'; '.join(problems)}") from None


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations may name types that are imported only for the type checker.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _resolve(function: Callable[..., object], annotation: object) -> Any:
    """One annotation alone, so that a name which cannot be found spoils no other."""
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", vars(module) if module else {})
    holder = SimpleNamespace(__annotations__={"it": annotation})
    return get_type_hints(holder, names, include_extras=True)["it"]


def _typed(hint: Any) -> Codec:
    if hint is Any or hint is object:
        return PLAIN
    try:
        hash(hint)
    except TypeError:
        return _Annotated(hint)
    # Unions of the same members are equal in any order, and pydantic minds the order.
    return _shared(hint, repr(hint))


@lru_cache(maxsize=1024)
def _shared(hint: Any, _spelling: str) -> Codec:
    return _Annotated(hint)


def declared(function: Callable[..., object], annotation: object, what: str) -> Codec:
    """The codec for an annotation in a typed task's own signature."""
    if annotation is _EMPTY:
        return PLAIN
    try:
        return _typed(_awaited(_resolve(function, annotation)))
    except NameError as error:
        raise TypeError(
            f"cannot read the annotation of {what}: {error}. "
            "Import it at the top of the module, and not only for the type checker"
        ) from None


def _awaited(hint: Any) -> Any:
    return get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) else hint


def of_step(work: Callable[..., object]) -> Codec:
    """A step's function may be another library's, so an unreadable annotation counts as none."""
    if isinstance(work, type):
        return _typed(work)
    try:
        return declared(work, signature_of(work).return_annotation, "a step")
    except (TypeError, ValueError, AttributeError, SyntaxError):
        return PLAIN


def of_parameters(
    function: Callable[..., object], parameters: Iterable[inspect.Parameter], kind: str, typed: bool
) -> dict[str | None, Codec]:
    """The codecs by name, with that of `**kwargs` under None. Empty if none converts anything."""
    codecs: dict[str | None, Codec] = {}
    for parameter in parameters:
        codec, annotation = PLAIN, parameter.annotation
        if typed:
            codec = declared(function, annotation, f"{parameter.name} in task {kind}")
        else:
            # Without `typed`, an annotation may be any text at all.
            with suppress(Exception):
                if _has_decimal(hint := _resolve(function, annotation)):
                    codec = _Decimals(hint)
        codecs[None if parameter.kind is parameter.VAR_KEYWORD else parameter.name] = codec
    return codecs if any(codec is not PLAIN for codec in codecs.values()) else {}


def by_value(args: object, what: str) -> Any:
    """JSON for args whose annotations are in another program: each value by its own class."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: convert(each) for name, each in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return list(map(convert, value))
        return value if isinstance(value, Decimal) else _typed(type(value)).encode(value, what)

    try:
        return convert(args)
    except RecursionError:
        raise ValueError(f"cannot store {what}: it is nested too deeply") from None
