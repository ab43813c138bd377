"""The same project under Celery. Its broker is the working directory, so it needs no server."""

from celery import Celery, signals

from .notes import note

app = Celery("shop", broker="filesystem://")
# The harness moves the messages over, since a worker would read one that is half written.
app.conf.broker_transport_options = {"data_folder_in": "inbox", "data_folder_out": "outbox"}
app.conf.worker_enable_remote_control = False
# With a limit, this broker pauses for seconds whenever the limit is reached.
app.conf.worker_prefetch_multiplier = 0


def begin(**_: object) -> None:
    note("started")


def look_up(n: int) -> None:
    from .models import PRODUCTS

    assert PRODUCTS[n]["id"] == n
    note("ran")


signals.worker_process_init.connect(begin)
app.task(look_up, name="look_up")
