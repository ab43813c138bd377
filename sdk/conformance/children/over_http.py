"""Serves the tasks of the named module under uvicorn, on the socket in `LISTENER`."""

import os
import socket
import sys
from importlib import import_module

import uvicorn
from psycopg_pool import ConnectionPool

app = import_module(sys.argv[1]).app
with ConnectionPool(os.environ["DATABASE_URL"], min_size=1, max_size=4) as pool:
    handler = app.handler(os.environ["JOBS_SECRET"], database=pool)
    server = uvicorn.Server(uvicorn.Config(handler.asgi, log_level="warning"))
    server.run([socket.socket(fileno=int(os.environ["LISTENER"]))])
