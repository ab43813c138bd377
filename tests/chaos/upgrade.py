"""The changelog's way to upgrade: migrate, replace the workers, and then use the new features."""

from collections.abc import Callable, Iterator, Sequence

from kit.waiting import wait_until
from release.building import build, build_example
from release.releases import RELEASES, Build, working_tree

from . import workload
from .canary import Canary
from .deployment import PATIENCE, Site
from .fleet import Fleet, Worker


def latest_release() -> Build:
    commit = RELEASES[-1].commit
    build_example(commit, "pgrondo-harness", "chaos-worker")
    return build(commit)


class Upgrade:
    """Its steps are written as faults are, and take turns with those of the processes."""

    def __init__(
        self, site: Site, fleet: Fleet, canary: Canary, ways: Sequence[type[Worker]]
    ) -> None:
        self.site, self.fleet, self.canary = site, fleet, canary
        self.new_ways = [way for way in ways if not way.is_released]

    def steps(self) -> Iterator[Callable[[], Iterator[None]]]:
        yield self.upgrade_schema
        yield from [self.upgrade_worker] * len(self.fleet.workers)
        yield self.add_new_ways

    def upgrade_schema(self) -> Iterator[None]:
        self.site.binary = working_tree().binary
        wait_until(
            "the upgrade lands", lambda: not self.site.command("migrate").returncode, PATIENCE
        )
        yield
        self.canary.probe(self.fleet.workers, "of the release, on the new schema")
        workload.configure_new_features(self.site, self.fleet.languages)

    def upgrade_worker(self) -> Iterator[None]:
        worker = next(worker for worker in self.fleet.workers if not worker.is_current)
        self.fleet.assert_alive(worker)
        worker.upgrade()
        yield

    def add_new_ways(self) -> Iterator[None]:
        for way in self.new_ways:
            self.fleet.add(way, working_tree())
        yield
        self.canary.probe(self.fleet.workers, "after the upgrade")
        workload.await_subscriptions(self.site, self.fleet.languages)
