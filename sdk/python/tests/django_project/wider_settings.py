"""The example's settings, with an app that stands for a third party's."""

from newsletter.settings import *  # noqa: F403
from newsletter.settings import DATABASES, INSTALLED_APPS, PGRONDO

INSTALLED_APPS = [*INSTALLED_APPS, "vendor"]
PGRONDO = {**PGRONDO, "SCHEMA": 'Odd "one"'}
TASKS = {
    "default": {"BACKEND": "pgrondo.django.Backend", "QUEUES": ["default", "slow"]},
    "patient": {"BACKEND": "pgrondo.django.Backend", "OPTIONS": {"max_attempts": 2}},
}
DATABASES["default"]["TEST"] = {"NAME": DATABASES["default"]["NAME"] + "_test"}
