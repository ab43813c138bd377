import os

from django.db import connections, transaction
from pgrondo.django import aconnection, app


@app.task(max_attempts=1)
def bill(ctx):
    with transaction.atomic(using=ctx.database):
        remind.enqueue()
        ctx.complete(connections[ctx.database], ctx.database)


@app.task(max_attempts=1)
async def remind(ctx):
    await app.enqueue(aconnection, "elsewhere", {"from": ctx.database}, queue="unserved")
    return [name for name in os.environ if "NAMED_URL" in name]


@app.task("charge")
def charge(ctx):
    return ctx.step("charge", lambda: ctx.database)
