"""Each job is like a request. One child serves all the cases, since its imports are slow."""


def test_connections_are_checked_returned_and_rolled_back_between_jobs(jobs, conn, tmp_path):
    def all_of(kind, args):
        return [jobs.add(kind, each) for each in args]

    conn.execute(f"CREATE TABLE {jobs.queue} (n int)")
    with jobs.supervised("frameworks", tmp_path, "--preload", "--jobs-per-child=4") as worker:
        for kind in ("query", "async_query"):
            # Four jobs at a time share a pool of one connection.
            assert len(set(map(jobs.result, all_of(kind, [{"alias": "pooled"}] * 8)))) == 1
            lost = jobs.result(jobs.add(kind, {"alias": "default"}))
            conn.execute("SELECT pg_terminate_backend(%s, 60000)", [lost])
            assert lost not in map(jobs.result, all_of(kind, [{"alias": "default"}] * 4))

        for kind in ("book", "async_book"):
            for id in all_of(kind, [{"n": n} for n in range(20)]):
                jobs.reaches(id, "completed", "dead")
            booked = conn.execute(f"DELETE FROM {jobs.queue} RETURNING n").fetchall()
            assert sorted(n for (n,) in booked) == list(range(0, 20, 2))

        for inside in (False, True):
            jobs.result(jobs.add("take_a_step", {"inside": inside}))
    log = worker.log.whole()
    assert "runs inside atomic()" in log and "step 'inside' of take_a_step" in log
    assert "preload:" not in log
