from typing import Any

from django.apps import AppConfig
from django.core import checks
from django.db import connections
from django.db.models.signals import post_migrate, pre_migrate

from . import _schema
from ._app import app


class PgrondoConfig(AppConfig):
    name = "pgrondo.django"
    label = verbose_name = "pgrondo"

    def ready(self) -> None:
        # A signal and not a migration, which would run once: each new version upgrades the schema,
        # and tests that skip migrations still get it. It comes first, so migrations can enqueue.
        pre_migrate.connect(_schema.install, sender=self)
        post_migrate.connect(_schema.prepare_for_tests, sender=self)
        checks.register(_check_database)


def _check_database(**_: Any) -> list[Any]:
    setting = "DATABASES" if app._aliases.are_named else "DATABASE"
    return [
        checks.Warning(
            f"The database {alias!r} is not PostgreSQL, so it cannot hold jobs.",
            hint=f'Name one that is in PGRONDO["{setting}"].',
            id="pgrondo.W001",
        )
        for alias in app._aliases.all
        if connections[alias].vendor != "postgresql"
    ]
