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
    if connections[app.database].vendor == "postgresql":
        return []
    return [
        checks.Warning(
            f"The database {app.database!r} is not PostgreSQL, so it cannot hold jobs.",
            hint='Name one that is in PGRONDO["DATABASE"].',
            id="pgrondo.W001",
        )
    ]
