"""A project with a database for each tenant, and a default one that holds no queue."""

import json
import os
from contextvars import ContextVar

tenant = ContextVar("tenant")

SECRET_KEY = "only for tests"
INSTALLED_APPS = ["pgrondo.django", "tenants"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
DATABASES |= json.loads(os.environ["TENANTS"])
PGRONDO = {"DATABASES": ["eu", "us"], "DATABASE": lambda: tenant.get()}
