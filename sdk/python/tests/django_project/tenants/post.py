"""Prints the handler's answer to the request in the arguments. Nothing here imports the tasks."""

import json
import sys

import django
from django.db import connections

django.setup()

from pgrondo.django import app  # noqa: E402

secret, body, headers, given = sys.argv[1:]
databases = {
    "nothing": None,
    "a connection": connections["eu"],
    "a function": lambda: connections["eu"],
}
handler = app.handler(secret, database={"eu": databases[given]})
print(handler(body, json.loads(headers)).body.decode())
