"""Prints the facts of the `pgrondo` package on the path. Annotations are mypy's to check."""

import dataclasses
import dis
import inspect
import typing

import pgrondo.testing

# Users receive these and never construct them, so their constructors are not public.
RECEIVED = {"Task", "Context", "AsyncContext", "JobId"}
RECEIVED |= {"Attempt", "Batch", "DeadCause", "Explanation", "Job", "Page", "Queue", "Schedule"}
RECEIVED |= {"Worker", "Handler", "Jobs", "ChunkJob", "AsyncChunkJob", "OutgoingJob"}
RECEIVED |= {"CalledJob", "FeedEntry", "Subscription"}


def signature_facts(name, function, has_self=False):
    parameters = list(inspect.signature(function).parameters.values())[has_self:]
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'callable'}"
    required = []
    for nth, parameter in enumerate(parameters, 1):
        kind = parameter.kind
        if kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes more {kind.description} arguments"
            continue
        label = f"argument {nth}" if kind is parameter.POSITIONAL_ONLY else parameter.name
        if kind is not parameter.KEYWORD_ONLY:
            yield f"{name} takes {label} in place {nth}"
        if kind is not parameter.POSITIONAL_ONLY:
            yield f"{name} takes {label} by name"
        if parameter.default is parameter.empty:
            required.append(label)
        elif isinstance(parameter.default, str | int | float | tuple | None):
            yield f"{name}: {label} defaults to {parameter.default!r}"
    yield f"{name} needs only ({', '.join(required)})"


def attributes(kind):
    """Those that a class of ours declares, or sets in its constructor."""
    for base in kind.__mro__:
        if base.__module__.startswith("pgrondo"):
            yield from vars(base)
            yield from inspect.get_annotations(base)
            if inspect.isfunction(base.__init__):
                steps = dis.get_instructions(base.__init__)
                yield from (step.argval for step in steps if step.opname == "STORE_ATTR")


def class_facts(name, kind, exported):
    if typing.is_typeddict(kind):
        yield f"{name} needs only ({', '.join(sorted(kind.__required_keys__))})"
        yield from (f"{name} may have the key {key}" for key in kind.__annotations__)
        return
    for base in kind.__mro__[1:-1]:
        if base.__module__ == "builtins" or base in exported:
            yield f"{name} is a {base.__name__}"
    if dataclasses.is_dataclass(kind):
        yield f"{name} is a dataclass"
    is_ours = inspect.isfunction(kind.__init__)
    if is_ours and kind.__name__ not in RECEIVED:
        yield from signature_facts(name, kind.__init__, has_self=True)
    for attribute in attributes(kind):
        if not attribute.startswith("_") or attribute == "__call__":
            yield f"{name} has {attribute}"
            member = getattr(kind, attribute, None)
            if inspect.isfunction(member):
                yield from signature_facts(f"{name}.{attribute}", member, has_self=True)


def module_facts(module):
    exported = [getattr(module, name) for name in module.__all__]
    for short_name, value in zip(module.__all__, exported, strict=True):
        name = f"{module.__name__}.{short_name}"
        yield f"{name} is exported"
        if inspect.isclass(value):
            yield from class_facts(name, value, exported)
        elif inspect.isfunction(value):
            yield from signature_facts(name, value)


if __name__ == "__main__":
    print(*module_facts(pgrondo), *module_facts(pgrondo.testing), sep="\n")
