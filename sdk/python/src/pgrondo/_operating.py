"""The calls that operate the queue: bulk changes, queues, limits, schedules and subscriptions."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Literal, TypeVar, Unpack
from uuid import UUID

from ._drivers import operation
from ._enqueue import for_sql
from ._statement import Statement, as_is, nothing, rows
from ._values import dumps, setting
from .errors import Duration
from .options import Filter, QueueSettings
from .records import Changed, DeadCause, Queue, Schedule, Subscription, each

T = TypeVar("T")
Action = Literal["cancel", "retry", "replay", "discard", "move"]


def as_json(values: Mapping[str, object], what: str) -> str:
    return dumps(for_sql(values), what)


class Operating:
    schema: str

    def _ask(self, decode: Callable[[Any], T], expression: str, *params: object) -> Statement[T]:
        return Statement(self.schema, expression, params, decode)

    @operation
    def dead_causes(self, **filter: Unpack[Filter]) -> Statement[list[DeadCause]]:
        """Dead jobs grouped by cause, largest group first."""
        query = rows("SELECT * FROM pgrondo.dead_causes($1::jsonb)")
        return self._ask(each(DeadCause), query, as_json(filter, "the filter"))

    @operation
    def change_jobs(
        self,
        action: Action,
        *,
        dry_run: bool = False,
        rate: str | None = None,
        to: str | None = None,
        **filter: Unpack[Filter],
    ) -> Statement[Changed]:
        """Change every matching job, in bounded steps. A pool or autocommit commits each step."""
        # A forgotten variable must not widen the change to every job.
        if unset := [name for name, value in filter.items() if value is None]:
            raise ValueError(f"the filter's {unset[0]} is None: give it a value, or leave it out")
        chosen = as_json(filter, "the filter")

        def step(options: Mapping[str, Any], total: Changed) -> Statement[Changed]:
            def go_on(done: dict[str, Any]) -> Changed | Statement[Changed]:
                now = Changed(total.matched + done["matched"], total.changed + done["changed"])
                return now if done["next"] is None else step(done["next"], now)

            params = (action, chosen, dumps(options, "the options"))
            call = "pgrondo.change_jobs($1, $2::jsonb, $3::jsonb)"
            return Statement(self.schema, call, params, go_on)

        given = {"dry_run": dry_run, "rate": rate, "to": to}
        return step({k: v for k, v in given.items() if v is not None}, Changed(0, 0))

    @operation
    def queues(self) -> Statement[list[Queue]]:
        """Every queue's counts and settings. It counts all live jobs, so cache it."""
        return self._ask(each(Queue), rows("SELECT * FROM pgrondo.queues ORDER BY queue"))

    @operation
    def configure_queue(self, queue: str, **changes: Unpack[QueueSettings]) -> Statement[None]:
        """Change the given settings of a queue, live."""
        text = as_json(changes, "the settings")
        return self._ask(nothing, "pgrondo.configure_queue($1, $2::jsonb)::text", queue, text)

    @operation
    def pause(
        self, queue: str, reason: str | None = None, paused_by: str | None = None
    ) -> Statement[bool]:
        """Start no more jobs of a queue. False if it was paused already."""
        return self._ask(bool, "pgrondo.pause($1, $2, $3)", queue, reason, paused_by)

    @operation
    def resume(self, queue: str) -> Statement[bool]:
        """Undo `pause`, and end the queue's back-offs. False if the queue was not paused."""
        return self._ask(bool, "pgrondo.resume($1)", queue)

    @operation
    def back_off(
        self, queue: str, duration: Duration, key: str | UUID | None = None
    ) -> Statement[None]:
        """Start no job of a queue, or of one of its keys, for this long."""
        text = dumps(setting(duration), "the duration")
        return self._ask(nothing, "pgrondo.back_off($1, $2::jsonb, $3)::text", queue, text, key)

    @operation
    def set_rate_limit(self, name: str, rate: str, burst: int | None = None) -> Statement[None]:
        """Save a limit, such as ``"10/s"``, that queues share through `rate_limits`."""
        call = "pgrondo.set_rate_limit($1, $2, $3::int)::text"
        return self._ask(nothing, call, name, rate, burst)

    @operation
    def drop_rate_limit(self, name: str) -> Statement[None]:
        """Remove a shared limit that no queue uses."""
        return self._ask(nothing, "pgrondo.drop_rate_limit($1)::text", name)

    @operation
    def schedules(self) -> Statement[list[Schedule]]:
        """Every schedule, by name."""
        return self._ask(each(Schedule), rows("SELECT * FROM pgrondo.schedules ORDER BY name"))

    @operation
    def remove_schedule(self, name: str) -> Statement[bool]:
        """Remove a schedule. Jobs that it has enqueued stay."""
        return self._ask(bool, "pgrondo.remove_schedule($1)", name)

    @operation
    def pause_schedule(self, name: str) -> Statement[bool]:
        """Stop a schedule from firing."""
        return self._ask(bool, "pgrondo.pause_schedule($1)", name)

    @operation
    def resume_schedule(self, name: str) -> Statement[bool]:
        """Undo `pause_schedule`."""
        return self._ask(bool, "pgrondo.resume_schedule($1)", name)

    @operation
    def run_schedule(self, name: str) -> Statement[int]:
        """Enqueue a schedule's job now. Returns its id."""
        return self._ask(as_is, "pgrondo.run_schedule($1)", name)

    @operation
    def next_instants(
        self,
        spec: str,
        timezone: str = "UTC",
        count: int = 5,
        after: datetime | None = None,
    ) -> Statement[list[datetime]]:
        """When a schedule would fire."""
        call = "pgrondo.next_instants($1, $2, $3::int, coalesce($4::timestamptz, now()))"
        return self._ask(
            lambda found: [datetime.fromisoformat(instant) for instant in found],
            f"ARRAY(SELECT {call})",
            *(spec, timezone, count, setting(after)),
        )

    @operation
    def subscriptions(self) -> Statement[list[Subscription]]:
        """Every subscription, by name."""
        query = rows("SELECT * FROM pgrondo.topic_subscriptions ORDER BY name")
        return self._ask(each(Subscription), query)

    @operation
    def remove_subscription(self, name: str) -> Statement[bool]:
        """Remove a subscription. Jobs that it has been given stay."""
        return self._ask(bool, "pgrondo.unsubscribe($1)", name)
