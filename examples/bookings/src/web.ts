// What a web server's routes would call.
import { app, holdSeat } from "./contracts.js";
import { bookings, db } from "./db.js";

/** The booking and its job commit together, so a refused email leaves the seat free. */
export function book(seat: string, email: string): Promise<{ booking: number; job: number }> {
  return db.transaction(async (tx) => {
    const [{ id: booking }] = await tx.insert(bookings).values({ seat, email }).returning();
    const { id } = await holdSeat.enqueue(tx, { booking, email }, { uniqueKey: String(booking) });
    return { booking, job: id };
  });
}

/** The payment provider's webhook knows the booking, and not the job. */
export function paid(booking: number, payment: string): Promise<boolean> {
  return app.signalUnique(db, holdSeat, String(booking), "paid", payment);
}
