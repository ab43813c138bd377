"""The example's settings, with an app that stands for a third party's."""

import django
from newsletter.settings import *  # noqa: F403
from newsletter.settings import DATABASES, INSTALLED_APPS, PGRONDO
from pgrondo import _handover

print("the project is imported")
# However slow the machine, the worker's first parent is then the process that was forked for it.
_handover._OFFER_LASTS = 600

_TASKS = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"

INSTALLED_APPS = [*INSTALLED_APPS, "vendor"]
PGRONDO = {**PGRONDO, "SCHEMA": 'Odd "one"'}
TASKS = {
    "default": {"BACKEND": "pgrondo.django.Backend", "QUEUES": ["default", "slow"]},
    "patient": {"BACKEND": "pgrondo.django.Backend", "OPTIONS": {"max_attempts": 2}},
    "immediate": {"BACKEND": f"{_TASKS}.backends.immediate.ImmediateBackend"},
}
DATABASES["default"]["TEST"] = {"NAME": DATABASES["default"]["NAME"] + "_test"}
