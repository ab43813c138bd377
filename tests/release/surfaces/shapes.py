"""The shape of a JSON value, as facts."""

TYPES = {
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}
# What these hold is the user's own.
OPAQUE = {"args", "result", "meta", "options", "checkpoint", "payload", "info"}
# These hold one of a few words, which programs compare.
WORDS = {"code", "status", "reason", "type"}


def shape(value, path=""):
    """A null says only that its key is there."""
    key = path.rpartition(".")[2]
    if path:
        yield f"{path} is there"
    if value is None or key in OPAQUE:
        return
    yield f"{path or 'it'} is {TYPES[type(value)]}"
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from shape(inner, f"{path}.{name}")
    elif isinstance(value, list):
        for inner in value:
            yield from shape(inner, f"{path}[]")
    elif key in WORDS:
        yield f"{path} is {value!r}"
