import os
from urllib.parse import unquote, urlsplit

import sentry_sdk

SECRET_KEY = "only for this example"
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "newsletter.urls"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

url = urlsplit(os.environ.get("DATABASE_URL", "postgres://localhost/newsletter"))
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": url.path[1:],
        "USER": url.username,
        "PASSWORD": unquote(url.password or ""),
        "HOST": url.hostname,
        "PORT": url.port,
        # A job treats its connection as a request does: without this, each opens a new one.
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
    }
}

INSTALLED_APPS = ["pgrondo.django", "readers"]
PGRONDO = {"DEFAULTS": {"max_attempts": 5, "timeout": "1m"}}
TASKS = {"default": {"BACKEND": "pgrondo.django.Backend"}}

# It reads SENTRY_DSN, and does nothing without one.
sentry_sdk.init(traces_sample_rate=1.0)
