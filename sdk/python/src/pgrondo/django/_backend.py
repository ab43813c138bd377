"""A back end for django.tasks: Django's own from version 6, and the django-tasks package before.

Each of its tasks is one of ours, whose kind is the function's dotted path and whose args are
`{"args": [...], "kwargs": {...}}`.
"""

import inspect
import os
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from .._attempt import describe
from .._hints import refuse_unknown
from .._policy import Policy
from ..app import TaskOptions
from ..context import AsyncContext, Context
from ..errors import Fatal
from ..options import merge
from ..records import Attempt, Job
from ._app import app

if django.VERSION >= (6, 0):
    from django.tasks import base, signals
    from django.tasks.backends.base import BaseTaskBackend
    from django.tasks.exceptions import TaskResultDoesNotExist
    from django.utils.json import normalize_json
else:
    from django_tasks import base, signals  # type: ignore[no-redef,unused-ignore]
    from django_tasks.backends.base import BaseTaskBackend
    from django_tasks.exceptions import TaskResultDoesNotExist
    from django_tasks.utils import normalize_json

Status = base.TaskResultStatus
_STATUSES = {
    "running": Status.RUNNING,
    "completed": Status.SUCCESSFUL,
    "dead": Status.FAILED,
    "cancelled": Status.FAILED,
}
# The line that follows a traceback's frames, which in an exception group has a margin. An error
# that this package raised has no frames.
_RAISED = re.compile(
    r"^(?:Traceback \(most recent call last\):\n(?: .*\n)*|"
    r"\A(?=pgrondo\.errors\.\w+:|[A-Z]\w*Error:)|"
    r"  \+ Exception Group Traceback .*\n(?:  \|  .*\n)*  \| )([\w.<>]+)",
    re.MULTILINE,
)
# The tasks of django.tasks by kind, as they were defined.
_defined: dict[str, Any] = {}


def _priority(theirs: int) -> int:
    """Django's run from 100, which is first, to -100."""
    return 5 - sum(theirs >= least for least in (50, 1, 0, -49))


def _local(time: datetime | None) -> datetime | None:
    return time if time is None or settings.USE_TZ else timezone.make_naive(time)


def _error(text: str) -> Any:
    """An attempt that ended with no exception, as by a crash or a cancel, is a `JobFailed`."""
    # Of chained exceptions, the last is the one that was raised.
    path = ["pgrondo.JobFailed", *_RAISED.findall(text)][-1]
    qualified = path if "." in path else f"builtins.{path}"
    return base.TaskError(exception_class_path=qualified, traceback=text)


def _set(result: Any, **values: object) -> None:
    for name, value in values.items():
        object.__setattr__(result, name, value)


class Backend(BaseTaskBackend):
    """`OPTIONS` are the options of each of its tasks. A task is tried once unless they say more."""

    supports_async_task = True
    supports_defer = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        known = TaskOptions.__optional_keys__ - {"queue", "priority", "chunk", "chunk_wait"}
        try:
            refuse_unknown(self.options, known, f'TASKS["{alias}"]["OPTIONS"]')
        except TypeError as error:
            raise ImproperlyConfigured(str(error)) from None
        self._task_options = {"max_attempts": 1, **self.options}
        self._job_options = Policy.take(alias, self._task_options)[1]
        app._backends[alias] = self

    def validate_task(self, task: Any) -> None:
        """Django calls this when a task is defined, which is how a worker comes to know it."""
        super().validate_task(task)
        self._adopt(task)

    def _adopt(self, task: Any) -> None:
        """A task of another back end comes here too, if `using(backend=...)` has sent a job."""
        if isinstance(task, base.Task) and (kind := task.module_path) not in _defined:
            options = {**self._task_options, "queue": task.queue_name}
            app.task(kind, **options)(self._runner(inspect.iscoroutinefunction(task.func)))
            _defined[kind] = task

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        result = self._result(task, "", args, kwargs, enqueued_at=timezone.now())
        options: dict[str, Any] = {"queue": task.queue_name}
        if task.run_after is not None:
            is_aware = timezone.is_aware(task.run_after)
            options["run_at"] = task.run_after if is_aware else timezone.make_aware(task.run_after)
        if task.priority:
            options |= {"priority": _priority(task.priority), "meta": {"priority": task.priority}}
        given = {"args": result.args, "kwargs": result.kwargs}
        id = app.enqueue(task.module_path, given, **merge(self._job_options, options))
        _set(result, id=str(id))
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        text = str(result_id)
        job = app.job(int(text)) if re.fullmatch(r"[0-9]{1,18}", text) else None
        if job is None or app._tasks.get(job.kind) is None or job.kind not in _defined:
            raise TaskResultDoesNotExist(result_id)
        return self._stored_result(job, app.attempts(job.id))

    def _task(self, kind: str, queue: str, meta: Mapping[str, Any] | None, **more: Any) -> Any:
        """The task as it was enqueued. A job may have moved to a queue that Django lacks."""
        task = _defined[kind]
        changes = {"backend": self.alias, "priority": (meta or {}).get("priority", 0), **more}
        changes["queue_name"] = queue if queue in (self.queues or [queue]) else min(self.queues)
        is_same = all(getattr(task, name) == value for name, value in changes.items())
        return task if is_same else replace(task, **changes)

    def _result(self, task: Any, id: str, args: Any, kwargs: Any, **known: Any) -> Any:
        times = dict.fromkeys(["enqueued_at", "started_at", "finished_at", "last_attempted_at"])
        fields = {**times, "status": Status.READY, "errors": [], "worker_ids": [], **known}
        return base.TaskResult(
            task=task, id=id, args=args, kwargs=kwargs, backend=self.alias, **fields
        )

    def _stored_result(self, job: Job, attempts: list[Attempt]) -> Any:
        runs = [each for each in attempts if each.outcome in ("completed", "failed", "dead")]
        workers = [each.worker or "" for each in runs] + [""] * (job.state == "running")
        errors = [each.error for each in runs if each.error is not None]
        if job.state == "cancelled":
            errors.append("the job was cancelled")
        run_after = (job.options or {}).get("run_at")
        task = self._task(
            job.kind,
            job.queue,
            job.meta,
            run_after=_local(datetime.fromisoformat(run_after)) if run_after else None,
        )
        # An erased job has no args.
        given = job.args or {}
        result = self._result(
            task,
            str(job.id),
            given.get("args", []),
            given.get("kwargs", {}),
            status=_STATUSES.get(job.state, Status.READY),
            enqueued_at=_local(job.enqueued_at),
            started_at=_local((runs[0].started_at if runs else None) or job.started_at),
            last_attempted_at=_local(job.started_at),
            finished_at=_local(job.finished_at),
            errors=list(map(_error, errors)),
            worker_ids=workers,
        )
        _set(result, _return_value=job.result)
        return result

    def _started(self, ctx: Context | AsyncContext, args: Any, kwargs: Any) -> Any:
        """The result so far, from what a worker knows without asking the database."""
        now, me = timezone.now(), f"{socket.gethostname()}:{os.getpid()}"
        return self._result(
            self._task(ctx.kind, ctx.queue, ctx.meta),
            str(ctx.id),
            args,
            kwargs or {},
            status=Status.RUNNING,
            started_at=now,
            last_attempted_at=now,
            worker_ids=[""] * (ctx.attempt - 1) + [me],
        )

    def _runner(self, is_async: bool) -> Any:
        sender = type(self)

        def leading(result: Any) -> list[Any]:
            context = [base.TaskContext(task_result=result)] * result.task.takes_context
            return [*context, *result.args]

        def run(ctx: Context, args: Any = (), kwargs: Any = None) -> Any:
            result = self._started(ctx, args, kwargs)
            signals.task_started.send(sender, task_result=result)
            try:
                with _recording(ctx, result):
                    _succeed(result, result.task.func(*leading(result), **result.kwargs))
            except Exception:
                if result.is_finished:
                    signals.task_finished.send(sender, task_result=result)
                raise
            signals.task_finished.send(sender, task_result=result)
            return result.return_value

        async def run_async(ctx: AsyncContext, args: Any = (), kwargs: Any = None) -> Any:
            result = self._started(ctx, args, kwargs)
            await signals.task_started.asend(sender, task_result=result)
            try:
                with _recording(ctx, result):
                    _succeed(result, await result.task.func(*leading(result), **result.kwargs))
            except Exception:
                if result.is_finished:
                    await signals.task_finished.asend(sender, task_result=result)
                raise
            await signals.task_finished.asend(sender, task_result=result)
            return result.return_value

        return run_async if is_async else run


def _succeed(result: Any, value: object) -> None:
    try:
        stored = normalize_json(value)
    except (TypeError, ValueError) as error:
        # The work is done, and another attempt would only do it again.
        raise Fatal(f"cannot store the result: {error}") from None
    _set(result, _return_value=stored, status=Status.SUCCESSFUL, finished_at=timezone.now())


@contextmanager
def _recording(ctx: Context | AsyncContext, result: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        result.errors.append(base.TaskError(exception_class_path=path, traceback=describe(error)))
        may_retry = not isinstance(error, Fatal) and app._tasks[ctx.kind]._policy.retries(error)
        if not may_retry or ctx.attempt >= ctx.max_attempts:
            _set(result, status=Status.FAILED, finished_at=timezone.now())
        raise
