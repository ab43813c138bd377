from catalog import SNAPSHOT, snapshot
from upgrade import last_release, scripts_at, upgrade


def test_the_schema_is_as_in_its_snapshot(url):
    assert snapshot(url) == SNAPSHOT.read_text(), "if that is meant, run scripts/prove snapshot"


def test_migrating_while_jobs_run_fails_no_job_and_stops_no_worker(server_url):
    assert upgrade(server_url, scripts_at(last_release()), times=3) == []


def test_an_upgrade_that_differs_from_a_fresh_install_is_caught(server_url):
    earlier = """
        CREATE INDEX forgotten ON pgrondo.dead (kind);
        CREATE FUNCTION pgrondo._retired() RETURNS int LANGUAGE sql AS 'SELECT 1'
    """
    differences = upgrade(server_url, [*scripts_at(None), earlier])
    assert [line.split(" pgrondo.")[0] for line in differences] == [
        "left over: INDEX forgotten ON",
        "left over: body of",
    ]
