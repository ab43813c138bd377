"""Tells a test that failed for want of a protection from one that failed for another reason."""

import inspect

import pytest
from kit.waiting import GaveUp


def cases_of(test):
    """For each of its `parametrize` marks, the cases as dicts."""
    for mark in getattr(test, "pytestmark", []):
        if mark.name == "parametrize":
            names, values = mark.args
            names = names.replace(",", " ").split() if isinstance(names, str) else names
            yield [dict(zip(names, v if len(names) > 1 else [v], strict=True)) for v in values]


def assert_fails_rightly(request, test, parameters, error=None):
    """Runs a test, which must fail an assertion, or else raise `error`: a type and a text.

    Whatever else it raises, such as a lost connection or a broken statement, is raised here.
    """
    for cases in cases_of(test):
        is_known = any(all(parameters[name] == case[name] for name in case) for case in cases)
        assert is_known, f"nothing shows that the test passes with {parameters}"
    needed = inspect.signature(test).parameters.keys() - parameters.keys()
    fixtures = {fixture: request.getfixturevalue(fixture) for fixture in needed}
    kind, text = error or ((AssertionError, pytest.fail.Exception), None)
    with pytest.raises(kind, match=text) as failure:
        test(**fixtures, **parameters)
    if failure.type is GaveUp:
        raise failure.value


def assert_a_plain_job_runs(db):
    """A change that broke the whole queue would fail any test."""
    job = db.enqueue(queue="unharmed")
    assert db.drain("unharmed") == [job] and db.state(job) == "completed"
