"""The spare and its launcher, without a supervisor. test_django.py has them under one."""

import os
import subprocess
import sys

import pytest
from kit.waiting import PATIENCE

PROGRAM = """
import os, subprocess, sys
from pgrondo import _handover

has_lapsed = sys.argv[1] == "lapsed"
_handover._OFFER_LASTS = 0 if has_lapsed else 600
launcher = _handover.fork_spare()
if launcher is None:
    print("spare", os.environ["PGRONDO_PRELOAD"], os.getpgrp() not in (os.getpid(), os.getsid(0)))
    sys.exit()
if has_lapsed:
    os.wait()
for preload in ({}, {"PGRONDO_PRELOAD": "1"}, {"PGRONDO_PRELOAD": "1"}):
    command = [*launcher, sys.executable, "-Sc", "print('command')"]
    options = {"env": os.environ | preload, "close_fds": False, "process_group": 0}
    print(repr(subprocess.check_output(command, text=True, **options)))
"""


@pytest.mark.parametrize(("offer", "second"), [("open", "spare 1 True"), ("lapsed", "command")])
def test_only_the_first_parent_is_the_spare_and_only_while_it_is_on_offer(offer, second):
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, offer],
        env={**os.environ, "PYTHONUNBUFFERED": "1"},
        text=True,
        timeout=PATIENCE,
        start_new_session=True,
    )
    assert output.splitlines() == [repr(f"{each}\n") for each in ("command", second, "command")]
