"""What the project's views and tests would do."""

import asyncio

import django
from django.db import connections

django.setup()

from pgrondo.django import aconnection, app  # noqa: E402
from pgrondo.django.testing import drain, enqueued  # noqa: E402

from .settings import tenant  # noqa: E402
from .tasks import bill  # noqa: E402


async def bill_and_wait(alias):
    tenant.set(alias)
    id = await bill.aenqueue()
    return id, await bill.wait(aconnection, id)


async def bill_both():
    return await asyncio.gather(bill_and_wait("eu"), bill_and_wait("us"))


with app.work(flags=["--poll=off"]):
    print(asyncio.run(bill_both()))

id = bill.enqueue(connections["us"])
drain(using="us")
print([job.result for job in enqueued(using="us") if job.id == id])
