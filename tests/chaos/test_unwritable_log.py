"""A write to a pipe whose reader has left fails, as one to a full disk does."""

import contextlib
import os
import signal

import pytest
from engine import Session, wait_until

from chaos.fleet import SMALL_FLEET, Fleet


@pytest.mark.parametrize("way", SMALL_FLEET)
def test_a_worker_whose_log_cannot_be_written_goes_on_and_stops_cleanly(url, tmp_path, way):
    db, pipe = Session(url), tmp_path / "pipe"
    os.mkfifo(pipe)
    with contextlib.closing(Fleet(tmp_path, url, 60, [way])) as fleet:
        [worker] = fleet.workers

        def fail_once_and_complete():
            job = db.enqueue("flaky", {"n": 1}, worker.own_queue, backoff="1ms")
            wait_until("the job completes", lambda: db.state(job) == "completed")

        fail_once_and_complete()
        worker.stop(signal.SIGTERM)
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        worker.start(pipe)
        os.close(reader)
        fail_once_and_complete()
        worker.stop(signal.SIGTERM)
        assert worker.process.returncode == 0
