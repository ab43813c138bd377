from dataclasses import replace

import pytest

from .gauges import Window
from .verdict import judge

FLAT = Window("", 0, 1000, 10, 5, 20, 1, 0.1, {"claim": 20}, 10, {"ready": 1}, 5, 20, 100)


@pytest.mark.parametrize(
    ("says", "grow"),
    [
        (None, lambda n: {}),
        ("pick-up p50", lambda n: {"p50": 5 + n}),
        ("pick-up p99", lambda n: {"p99": 20 + 5 * n}),
        ("server CPU", lambda n: {"cpu": 1 + n / 10}),
        ("pages", lambda n: {"pages_by_call": {"claim": 20 + n}}),
        ("ring's peak", lambda n: {"ring": 10 + n}),
        ("other tables", lambda n: {"tables": {"ready": 1 + 2 * n}}),
        ("supervisor", lambda n: {"supervisor": 5 + n}),
        ("children", lambda n: {"children": 20 + n}),
        ("backend", lambda n: {"backend": 100 + 5 * n}),
    ],
)
def test_a_figure_that_keeps_growing_neither_levels_off_nor_recovers(says, grow) -> None:
    windows = [replace(FLAT, **grow(n)) for n in range(38)]
    broken = [c.what for c in judge(windows[:3], windows[3:33], windows[33:]) if not c.holds]
    assert [what.split(":")[0] for what in broken] == ["held", "after"] * bool(says)
    assert all(says in what for what in broken)
