from soak import soak


def test_segments_recycle_under_a_mixed_load_and_nothing_hot_waits():
    report = soak(seconds=8, retention=2)
    assert report["lock_errors"] == []
    assert report["hot_path_waits"] == []
    assert report["held"]["prunes"] == 0
    run = report["pruning"]
    assert run["prunes"] >= 2
    assert {queue: sum(counts[1:]) for queue, counts in run["tally"].items()} == run["sent"]
