"""Tells the `pgrondo` program how to reach one of Django's databases."""

import os
from typing import Any

# Django's own, the driver's own, and a secret that the program cannot use.
_NOT_PASSED = {"client_encoding", "prepare_threshold", "autocommit", "sslpassword"}


def parameters(connection: Any) -> dict[str, str]:
    """libpq's parameters for a connection, as its back end would pass them now."""
    found = {
        "dbname" if name == "database" else name: str(value)
        for name, value in connection.get_connection_params().items()
        if name not in _NOT_PASSED and isinstance(value, str | int | os.PathLike) and value != ""
    }
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        found["options"] = f"{found.get('options', '')} -c role={escaped}".lstrip()
    return found


def conninfo(parameters: dict[str, str]) -> str:
    quoted = {name: v.replace("\\", "\\\\").replace("'", "\\'") for name, v in parameters.items()}
    return " ".join(f"{name}='{value}'" for name, value in quoted.items())
