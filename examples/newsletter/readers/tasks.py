from uuid import UUID

import django
import pgrondo
from django.core.mail import send_mail
from pgrondo.django import app

from .models import Reader

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


def write_to(reader: Reader, subject: str) -> None:
    if reader.email.endswith(".invalid"):
        raise ValueError(f"no mail server for {reader.email.partition('@')[2]}")
    send_mail(subject, "", "news@example.com", [reader.email])


@app.task(queue="mail", retry_on=OSError)
def welcome(ctx: pgrondo.Context, reader: UUID) -> None:
    to = Reader.objects.get(pk=reader)
    ctx.step("welcome", write_to, to, "Welcome")
    ctx.sleep("settle in", "3 days")
    ctx.step("tips", write_to, to, "Three tips")


@app.task(queue="mail")
def send_issue(reader: UUID) -> None:
    write_to(Reader.objects.get(pk=reader), "This week")


@app.task
def send_to_all() -> None:
    send_issue.enqueue_many({"reader": id} for id in Reader.objects.values_list("pk", flat=True))


app.schedule("weekly issue", "0 7 * * mon", send_to_all.job(), timezone="Europe/Berlin")


# Written for django.tasks, as a third party's would be: it knows nothing of pgrondo.
@task
async def count_readers(domain: str) -> int:
    return await Reader.objects.filter(email__endswith=f"@{domain}").acount()
