"""Each option is stored, or refused, as the release did it."""

import json
import re

import psycopg
import pytest
from engine import Session

from . import stored
from .releases import RELEASES

# As text, since Python would change the spelling of some numbers.
WORDS = """null true false 0 1 2.0 2.5 5 6 -1 1e1 1e-7 1000000001 1e30 1e-300 "" "1" "3" "x" "30s"
    "30S" "1.5h" ".5s" "5." "1h30m" "2hr" "5x" "1e3" "0s" "1ns" "101w" "9999999w" "keep" "waiting"
    "run" "2030-01-31T09:00:00Z" "infinity" [] [0] [{}] ["keep"] {} {"a":null} {"a":1.0}"""
VALUES = WORDS.split()
VALUES += ['" 90 "', '"2 days"', '"1 h, 2 m"', f'"{"k" * 1001}"', f'{{"a":"{"m" * (1 << 20)}"}}']
NEEDS = {"key_limit": "key"} | dict.fromkeys(
    ["on_duplicate", "unique_while", "unique_for"], "unique_key"
)


def answer(db, options):
    # A delay depends on the clock, so it is compared to the minute.
    sql = """SELECT (options - 'run_at')::text, meta::text, priority, max_attempts, state,
                    CASE WHEN %s THEN round(extract(epoch FROM run_at - enqueued_at) / 60, 1)::text
                         ELSE options ->> 'run_at' END
             FROM pgrondo.job(%s)"""
    try:
        with db.conn.transaction(force_rollback=True):
            job = db.value("SELECT pgrondo.enqueue('k', '{}', 'fresh', %s::jsonb)", options)
            return tuple(db.rows(sql, '"delay"' in options, job)[0])
    except psycopg.errors.InvalidParameterValue as error:
        return error.diag.message_primary, error.diag.message_hint


def choices(db):
    _, hint = answer(db, '{"?": 1}')
    return hint.removeprefix("Choose from: ").removesuffix(".").split(", ")


def without(added, answer):
    """The answer as it reads with these options left out of a hint's list."""
    pattern = rf", ({'|'.join(added)})\b"
    is_hint = len(answer) == 2 and answer[1]
    return (answer[0], re.sub(pattern, "", answer[1])) if is_hint else answer


def cases_for(names):
    cases = [*VALUES[:-1], '{"run_at": "2030-01-31", "delay": 1}']
    for name in [*names, "priorty"]:
        needed = f', "{NEEDS[name]}": "k"' if name in NEEDS else ""
        # A batch's id means something else in each database.
        values = [v for v in VALUES if name != "batch" or not v.strip('" ')[:1].isdigit()]
        cases += [f"{{{json.dumps(name)}: {value}{needed}}}" for value in values]
    return cases + [json.dumps({name: 1}) for name in ("key_limit", "unique_for")]


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_options_are_stored_and_refused_as_released(server_url, url, release):
    with stored.loaded(release, server_url) as old_url:
        old, new = stored.session(old_url), Session(url)
        added = set(choices(new)) - set(choices(old))
        for options in cases_for(choices(old)):
            assert without(added, answer(new, options)) == answer(old, options), options[:100]
