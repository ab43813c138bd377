"""Which of Django's databases hold a queue, and which of them a call with no connection uses."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS

from ..context import current_job


class Aliases:
    def __init__(self, setting: Mapping[str, Any]) -> None:
        listed = setting.get("DATABASES")
        self.are_named = listed is not None
        """Whether workers know the databases by their aliases."""
        # Among several there is no default: a job would miss its tenant's transaction unnoticed.
        self._outside_jobs: str | Callable[[], str] | None = setting.get(
            "DATABASE", None if self.are_named else DEFAULT_DB_ALIAS
        )
        if listed is not None:
            self.all = _checked(listed)
        elif isinstance(self._outside_jobs, str) and self._outside_jobs in settings.DATABASES:
            self.all = [self._outside_jobs]
        elif callable(self._outside_jobs):
            raise ImproperlyConfigured(
                'PGRONDO["DATABASE"] is a function, so list its aliases in PGRONDO["DATABASES"]'
            )
        else:
            raise ImproperlyConfigured(
                f'PGRONDO["DATABASE"]: {self._outside_jobs!r} is no database'
            )
        if self._outside_jobs is not None and not callable(self._outside_jobs):
            self.check(self._outside_jobs)

    def current(self) -> str:
        job = current_job() if self.are_named else None
        if job is not None and job.database is not None:
            return self.check(job.database)
        if self._outside_jobs is None:
            raise ImproperlyConfigured(
                "Several databases hold a queue. Pass connections[alias] as the first argument, or "
                'set PGRONDO["DATABASE"] to an alias, or to a function that returns one'
            )
        chosen = self._outside_jobs
        return self.check(chosen() if callable(chosen) else chosen)

    def check(self, alias: str) -> str:
        if alias not in self.all:
            raise ImproperlyConfigured(
                f'The database {alias!r} holds no queue, since it is not in PGRONDO["DATABASES"]'
            )
        return alias


def _checked(listed: Any) -> list[str]:
    if not isinstance(listed, list | tuple) or not listed:
        raise ImproperlyConfigured('PGRONDO["DATABASES"] takes a list of one or more aliases')
    for alias in listed:
        if not isinstance(alias, str) or not re.fullmatch(r"[\w-]{1,63}", alias, re.ASCII):
            raise ImproperlyConfigured(
                'Each alias in PGRONDO["DATABASES"] must have 1 to 63 letters, digits, _ and -'
            )
        if alias not in settings.DATABASES:
            raise ImproperlyConfigured(f'PGRONDO["DATABASES"]: {alias!r} is no database')
    return list(dict.fromkeys(listed))
