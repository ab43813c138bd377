"""Args and results convert by their annotations."""

from __future__ import annotations

import asyncio
import enum
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple
from uuid import UUID

import pgrondo
import pydantic
import pytest
from conftest import SCHEMA
from pgrondo.testing import FakeJob, Recorder, drain
from psycopg.sql import SQL, Identifier
from typing_extensions import TypeAliasType, TypedDict

if TYPE_CHECKING:
    from fractions import Fraction

ID, NOW = UUID(int=7), datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC)


class Plan(enum.Enum):
    PRO = "pro"


@dataclass
class Line:
    price: Decimal
    due: date


class Order(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True)
    id: UUID = pydantic.Field(validation_alias="orderId", serialization_alias="order_id")
    lines: list[Line]


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


ORDER = Order(orderId=ID, lines=[Line(Decimal("19.90"), NOW.date())])


@pytest.fixture
def typed(queue):
    return pgrondo.App(schema=SCHEMA, typed=True, defaults={"queue": queue})


def enqueue_by_sql(conn, kind, args, queue):
    query = SQL("SELECT {}.enqueue(%s, %s::jsonb, %s)").format(Identifier(SCHEMA))
    return conn.execute(query, (kind, args, queue)).fetchone()[0]


def test_values_reach_the_task_and_the_waiter_as_they_were_given(conn, typed):
    given = {"id": ID, "at": NOW, "plan": Plan.PRO, "tags": {"a"}, "free": 1.5, "n": Decimal(2)}
    got = []

    @typed.task
    def bill(id: UUID, at: datetime, plan: Plan, tags: set[str], free, **more: Decimal) -> Order:
        got.append({"id": id, "at": at, "plan": plan, "tags": tags, "free": free, **more})
        return ORDER

    ids = [bill.enqueue(conn, **given), *bill.enqueue_many(conn, [given])]
    ids.append(typed.enqueue(conn, "bill", given))
    assert typed.job(conn, ids[0]).args["id"] == "00000000-0000-0000-0000-000000000007"
    drain(typed, conn)
    assert got == [given] * 3
    assert all(type(each[name]) is type(given[name]) for each in got for name in given)
    assert repr(typed.wait(conn, int(ids[0]))) == repr(bill.wait(conn, ids[0])) == repr(ORDER)
    assert typed.wait_all(conn, ids) == [ORDER] * 3


def load() -> Order:
    return ORDER


async def stamp() -> datetime:
    return NOW


def test_a_step_gives_the_same_type_on_its_first_run_and_on_a_replay(typed):
    @typed.task
    async def flow(ctx: pgrondo.AsyncContext) -> list[Any]:
        return [
            await ctx.step("load", load),
            await ctx.step("stamp", stamp),
            await ctx.step("price", Decimal, "1.50"),
            await ctx.step("plain", lambda: [1.5]),
        ]

    job, expected = FakeJob(), [ORDER, NOW, Decimal("1.50"), [1.5]]
    assert [asyncio.run(job.run(flow)) for _ in range(2)] == [expected] * 2
    assert (job.steps["stamp"], job.steps["price"]) == ("2030-01-02T03:04:05.000006Z", "1.50")


def test_a_childs_result_has_its_type(conn, typed):
    child, got = typed.task(load), []

    @typed.task
    def parent(ctx):
        got.extend([ctx.call("one", child.job()), ctx.gather("all", [child.job()])])

    parent.enqueue(conn)
    drain(typed, conn)
    assert got == [ORDER, [ORDER]]


def test_a_value_that_would_not_arrive_is_refused_at_the_enqueue(typed):
    @typed.task
    def take(
        n: Annotated[int, pydantic.Field(gt=0)] = 1,
        login: Login | None = None,
        loose: dict[str, Any] | None = None,
        plan: Literal[Plan.PRO] | None = None,
        free=None,
    ): ...

    for args, cause in [
        ({"n": -1}, "the arg n of take: Input should be greater than 0"),
        ({"n": "hunter2"}, "the arg n of take: Input should be a valid integer"),
        ({"login": Login(password="hunter2")}, "would arrive masked"),
        ({"loose": {"a": float("nan")}}, "NaN"),
        ({"plan": Plan.PRO}, "the arg plan of take: pydantic cannot read back"),
        ({"free": ID}, "JSON has no UUID.*annotate it"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause) as refusal:
            take.enqueue(Recorder(), **args)
        assert "hunter2" not in str(refusal.value)


def test_args_or_a_result_that_do_not_fit_fail_the_job_with_the_cause(conn, typed, queue):
    @typed.task
    def ship(order: Order) -> UUID:
        return "soon"

    unfit = enqueue_by_sql(conn, "ship", '{"order": {"orderId": 1, "lines": []}}', queue)
    done = ship.enqueue(conn, ORDER)
    drain(typed, conn, raise_errors=False)
    assert "cannot read the arg order of ship: orderId: UUID input" in typed.job(conn, unfit).error
    assert typed.job(conn, done).state == "dead"
    assert "cannot store the result: Input should be a valid UUID" in typed.job(conn, done).error


def test_an_annotation_that_cannot_be_found_is_named_before_any_work(app, typed):
    def half(n: int) -> Fraction:
        raise AssertionError("it ran")

    with pytest.raises(TypeError, match=r"the result of task half.*'Fraction' is not defined"):
        FakeJob().run(typed.task(half), 1)


def test_without_typed_the_refusal_names_the_switch(greet):
    for value in (ID, NOW, Plan.PRO, ORDER, ORDER.lines[0]):
        with pytest.raises(TypeError, match=r"App\(typed=True\)"):
            greet.enqueue(Recorder(), value)


@pytest.mark.parametrize("is_typed", [False, True])
def test_a_parameter_annotated_decimal_gets_one_digit_for_digit(conn, app, typed, queue, is_typed):
    app, got = typed if is_typed else app, []

    @app.task(queue=queue)
    def pay(amount: Decimal, parts: dict[str, list[Decimal]] | None = None, rate=None):
        got.append((amount, parts, rate))

    pay.enqueue(conn, Decimal("19.99"))
    enqueue_by_sql(conn, "pay", '{"amount": 20, "parts": {"a": [19.90, "1"]}, "rate": 1.50}', queue)
    drain(app, conn)
    parts = {"a": [Decimal("19.90"), Decimal(1)]}
    assert repr(got) == repr([(Decimal("19.99"), None, None), (Decimal(20), parts, 1.5)])


def test_without_typed_other_annotations_do_no_harm(app):
    @app.task
    def pay(amount: Decimal, share: Fraction, id: UUID):
        return amount, share, id

    assert FakeJob().run(pay, 1.1, 2, "x") == (Decimal("1.1"), 2, "x")


def test_a_chunks_return_annotation_is_not_that_of_its_jobs(conn, typed):
    @typed.task(chunk=2)
    def index(jobs: list[pgrondo.ChunkJob]) -> None:
        for job in jobs:
            job.succeed({"n": (1,)} if job.args["fits"] else ID)

    args = [{"fits": True}, {"fits": False}]
    done, unfit = index.enqueue_many(conn, args)
    drain(typed, conn)
    assert typed.wait(conn, done) == {"n": [1]}
    assert "JSON has no UUID" in typed.job(conn, unfit).error
    result, error = FakeJob().run_chunk(index, args)
    assert result == {"n": [1]}
    assert isinstance(error, pgrondo.Fatal) and "JSON has no UUID" in str(error)


def test_a_fraction_is_a_float_where_the_annotation_has_no_decimal(conn, typed, queue):
    got = []

    @typed.task
    def total(prices: dict, loose: list[Any], line: Line):
        got.extend([prices, loose, line.price])

    line = '{"price": 19.90, "due": "2030-01-02"}'
    args = f'{{"prices": {{"a": 19.90, "b": 19.95}}, "loose": [1.50], "line": {line}}}'
    enqueue_by_sql(conn, "total", args, queue)
    drain(typed, conn)
    assert repr(got) == repr([{"a": 19.9, "b": 19.95}, [1.5], Decimal("19.90")])


class Deposit(pydantic.BaseModel):
    amount: int


class Withdrawal(pydantic.BaseModel):
    amount: int


class Bonus(Deposit):
    reason: str = "loyalty"


class Refund(pydantic.BaseModel):
    sort: Literal["refund"] = "refund"
    amount: int


class Entry(pydantic.BaseModel):
    move: Deposit | Withdrawal
    notes: dict[str, Any] = {}
    token: str | None = pydantic.Field(None, exclude=True)


@dataclass
class Due:
    at: date | datetime


class Pair(NamedTuple):
    name: str
    id: UUID | str


class Row(TypedDict):
    id: UUID | str


class Colour(enum.StrEnum):
    RED = "red"


MIDNIGHT = datetime(2030, 1, 2, tzinfo=UTC)


def uses_of(typed, hint, value):
    """Tasks that pass the value as an arg, as a result and as a step's result."""

    def take(it): ...

    def give():
        return value

    def flow(ctx):
        ctx.step("give", give)

    take.__annotations__, give.__annotations__ = {"it": hint}, {"return": hint}
    return [typed.task(each) for each in (take, give, flow)]


@pytest.mark.parametrize(
    ("hint", "value", "given", "arrives"),
    [
        (Deposit | Withdrawal, Withdrawal(amount=5), "Withdrawal", "Deposit"),
        (date | datetime, MIDNIGHT, "datetime", "date"),
        (datetime | date, MIDNIGHT.date(), "date", "datetime"),
        (float | Decimal, Decimal("1.5"), "Decimal", "float"),
        (int | Decimal, Decimal(5), "Decimal", "int"),
        (UUID | str | None, ID, "UUID", "str"),
        (TypeAliasType("Id", UUID | str), ID, "UUID", "str"),
        (list[Deposit] | list[Withdrawal], [Withdrawal(amount=5)], "Withdrawal", "Deposit"),
        (dict[str, tuple[int, UUID | str]], {"a": (1, ID)}, "UUID", "str"),
        (dict[int | str, str], {1: "a"}, "int", "str"),
        (set[UUID | str], {ID, "a"}, "UUID", "str"),
        (Entry | None, Entry(move=Withdrawal(amount=5)), "Withdrawal", "Deposit"),
        (Due, Due(MIDNIGHT), "datetime", "date"),
        (Pair, Pair("a", ID), "UUID", "str"),
        (Row, {"id": ID}, "UUID", "str"),
    ],
)
def test_a_member_of_a_union_that_would_arrive_as_another_is_refused(
    conn, typed, hint, value, given, arrives
):
    take, *others = uses_of(typed, hint, value)
    cause = f"its {given} would arrive as {arrives}"
    with pytest.raises(TypeError, match=f"the arg it of take: {cause}.*Literal field"):
        take.enqueue(conn, value)
    ids = [task.enqueue(conn) for task in others]
    drain(typed, conn, raise_errors=False)
    for id in ids:
        job = typed.job(conn, id)
        assert job.state == "dead" and cause in job.error


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int | float, 1),
        (int | float, 1.0),
        (float | int, True),
        (float | None, 1),
        (float | str, 1),
        (Decimal | float, Decimal("19.90")),
        (str | UUID, str(ID)),
        (UUID | str, str(ID)),
        (UUID | int | None, ID),
        (UUID | int | None, None),
        (date | datetime, NOW),
        (Colour | str, Colour.RED),
        (Literal["all"] | list[UUID], [ID]),
        (str | Sequence[str], ("a",)),
        (list[int] | tuple[int, ...], (1,)),
        (set[int | str], {1, "1", 2}),
        (Deposit | None, Bonus(amount=5)),
        (Deposit | Withdrawal, Bonus(amount=5)),
        (Deposit | Refund, Refund(amount=5)),
        (dict[str, Any] | UUID | str, {"id": ID}),
        (Entry, Entry(move=Deposit(amount=5), notes={"id": ID}, token="a")),
    ],
)
def test_a_union_takes_what_arrives_as_the_same_member(conn, typed, hint, value):
    take, *others = uses_of(typed, hint, value)
    ids = [take.enqueue(conn, value), *(task.enqueue(conn) for task in others)]
    drain(typed, conn)
    assert {typed.job(conn, id).state for id in ids} == {"completed"}


def test_middleware_may_call_twice_and_what_it_returns_is_converted(conn, typed):
    got = []

    @typed.middleware
    def twice(ctx, call_next):
        call_next(), call_next()
        return ORDER if ctx.args["id"] == ID else "soon"

    @typed.task
    def ship(id: UUID) -> Order:
        got.append(id)

    fits, unfit = ship.enqueue(conn, ID), ship.enqueue(conn, UUID(int=8))
    drain(typed, conn, raise_errors=False)
    assert (got[:2], ship.wait(conn, fits)) == ([ID, ID], ORDER)
    assert "cannot store the result" in typed.job(conn, unfit).error
