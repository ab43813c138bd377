"""Tasks that use Django and SQLAlchemy with no help from `pgrondo.django`."""

import asyncio
import os

import django
import pgrondo
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connections, transaction
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import scoped_session, sessionmaker

url, queue = os.environ["DATABASE_URL"], os.environ["QUEUE"]
place = conninfo_to_dict(url)
database = {"ENGINE": "django.db.backends.postgresql", "NAME": place.pop("dbname")}
place["application_name"] = queue
settings.configure(
    DATABASES={
        "default": {**database, "OPTIONS": place, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True},
        "pooled": {**database, "OPTIONS": {**place, "pool": {"min_size": 1, "max_size": 1}}},
    }
)
django.setup()

url = "postgresql+psycopg:" + url.partition(":")[2]
session = scoped_session(sessionmaker(create_engine(url)))
async_session = async_scoped_session(
    async_sessionmaker(create_async_engine(url, pool_size=4, max_overflow=0)), asyncio.current_task
)
book_row = text(f"INSERT INTO {queue} VALUES (:n)")
app = pgrondo.App()


@app.task
def query(alias):
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid(), pg_sleep(0.01)")
        return cursor.fetchone()[0]


@app.task
async def async_query(alias):
    return await sync_to_async(query.function)(alias)


@app.task
def take_a_step(ctx, inside):
    if inside:
        with transaction.atomic():
            ctx.step("inside", int)
    ctx.step("around", transaction.atomic(int))


@app.task
def book(n):
    session.execute(book_row, {"n": n})
    assert n % 2 == 0
    session.commit()


@app.task
async def async_book(n):
    await async_session.execute(book_row, {"n": n})
    assert n % 2 == 0
    await async_session.commit()


# Preload must close what the import has opened.
query("default"), query("pooled"), session.execute(text("SELECT 1")), session.remove()
app.serve()
