"""A day in the shop. Run it while `pgrondo run` serves this folder's pools."""

from pathlib import Path
from typing import Any

import pgrondo
import psycopg
from tasks import add_up, app, connect, sales_report, send_confirmation, ship, value_product

Connection = psycopg.Connection[Any]


def open_shop(conn: Connection) -> None:
    conn.execute(Path(__file__).with_name("schema.sql").read_bytes())
    app.configure_queue(conn, "default", key_limit=2)
    app.configure_queue(conn, "carrier", rate="10/s")


def place_order(conn: Connection, tenant: str, sku: int, email: str) -> int:
    """The order and its jobs commit together, or not at all. Returns the shipping job."""
    with conn.transaction():
        insert = "INSERT INTO orders (tenant, sku, email) VALUES (%s, %s, %s) RETURNING id"
        (order,) = next(conn.execute(insert, [tenant, sku, email]))
        send_confirmation.options(key=tenant).enqueue(conn, email=email, order=order)
        shipping = ship.enqueue(conn, order=order)
        take = "UPDATE products SET stock = stock - 1 WHERE tenant = %s AND sku = %s"
        conn.execute(take, [tenant, sku])
    return shipping


def value_stock(conn: Connection, tenant: str) -> int:
    """One job per product, two at a time for the tenant, and one that adds their results up."""
    with conn.transaction():
        skus = conn.execute("SELECT sku FROM products WHERE tenant = %s", [tenant])
        products = [{"tenant": tenant, "sku": sku} for (sku,) in skus]
        parts = value_product.options(key=tenant).enqueue_many(conn, products)
        return add_up.options(after=parts).enqueue(conn)


def main(conn: Connection) -> None:
    open_shop(conn)
    report = sales_report.enqueue(conn, tenant="acme")
    valuation = value_stock(conn, "acme")

    shipments = []
    for n in range(1, 12):
        try:
            shipments.append(place_order(conn, "globex", 7, f"customer{n}@example.com"))
        except psycopg.errors.CheckViolation:
            print(f"customer {n}: sold out, so no order and no email")

    print("shipped:", *(app.wait(conn, id) for id in shipments))
    print(f"acme's stock is worth {app.wait(conn, valuation)} cents")
    try:
        app.wait(conn, report)
    except pgrondo.JobFailed as failure:
        print("the report hung:", failure)
    for schedule in app.schedules(conn):
        print(f"{schedule.name} next runs at {schedule.next_at}")


if __name__ == "__main__":
    with connect() as conn:
        main(conn)
