"""pgrondo for Django: add ``"pgrondo.django"`` to `INSTALLED_APPS`.

`app` takes its connection from the settings, `aconnection` is that connection for async code, and
`Backend` runs the tasks of `django.tasks`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._app import App, Task, app
    from ._async import aconnection
    from ._backend import Backend

__all__ = ["App", "Backend", "Task", "aconnection", "app"]


def __getattr__(name: str) -> object:
    # `app` reads the settings, and before Django 6 `Backend` needs a package that may be absent.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Backend": "._backend", "aconnection": "._async"}.get(name, "._app")
    return getattr(import_module(module, __name__), name)
