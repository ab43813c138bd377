from dataclasses import replace

import pytest

from .rules import Evidence, check

WORK = "start 1 11 a\nend 1 11 a\n"
FLOW = "start 2 12 b\nstep 2 12 b\nstop 2 12 b\nstart 2 12 c\nstep 2 12 b\neffect 2 12 c\n"
SOUND = Evidence({1: 11, 2: 12}, WORK + FLOW, {1: "work", 2: "flow"}, [(2, "c")], 2, 2)


@pytest.mark.parametrize(
    ("breach", "changes"),
    [
        (None, {}),
        ("jobs lost", {"journal": FLOW}),
        ("jobs lost", {"acknowledged": {1: 11, 2: 12, 3: 13}}),
        ("jobs that ran with no commit", {"journal": WORK + FLOW + "start 3 13 d\n"}),
        ("ids given to two jobs", {"acknowledged": {1: 12, 2: 12}}),
        ("jobs in two runs at once", {"journal": "start 1 11 d\n" + WORK + "stop 1 11 d\n" + FLOW}),
        ("steps that changed", {"journal": WORK + FLOW + "step 2 12 c\n"}),
        ("effects lost", {"effects": [(2, "b")]}),
        ("effects repeated", {"effects": [(2, "c"), (2, "b")]}),
        ("jobs that ran after completing", {"journal": WORK + FLOW + "start 2 12 d\n"}),
        ("tallies that are wrong", {"completed": 1}),
    ],
)
def test_each_rule_of_the_crash_check_can_fail(breach: str | None, changes: dict) -> None:
    _, breaches = check(replace(SOUND, **changes))
    assert [name for name, jobs in breaches.items() if jobs] == [breach] * bool(breach)
