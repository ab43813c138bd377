"""The background work of a shop that many tenants share."""

import os

import pgrondo
import psycopg
import services

app = pgrondo.App()


def connect() -> psycopg.Connection[tuple[int, ...]]:
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


@app.task
def send_confirmation(email: str, order: int) -> None:
    services.send_email(email, f"We have your order {order}")


@app.task(queue="carrier")
def ship(ctx: pgrondo.Context, order: int) -> None:
    # If the transaction below fails, the retry does not book a second parcel.
    tracking = ctx.step("book", services.book_parcel, order)
    with connect() as conn, conn.transaction():
        conn.execute("UPDATE orders SET tracking = %s WHERE id = %s", [tracking, order])
        ctx.complete(conn, tracking)


@app.task(queue="reports", timeout="1s", max_attempts=1)
def sales_report(tenant: str) -> int:
    return services.render_report()


@app.task
def value_product(tenant: str, sku: int) -> int:
    with connect() as conn:
        query = "SELECT cents * stock FROM products WHERE tenant = %s AND sku = %s"
        return next(conn.execute(query, [tenant, sku]))[0]


@app.task
def add_up(ctx: pgrondo.Context) -> int:
    return sum(parent.result for parent in ctx.parents())


@app.task
def restock() -> int:
    with connect() as conn:
        return conn.execute("UPDATE products SET stock = 10 WHERE stock < 10").rowcount


app.schedule("nightly-restock", "0 3 * * *", restock.job(), timezone="Europe/Berlin")

if __name__ == "__main__":
    app.serve()
