import { eq } from "drizzle-orm";
import { z } from "zod";
import { app, holdSeat, issueTicket } from "./contracts.js";
import { bookings, db } from "./db.js";

export const holding = app.task(holdSeat, async ({ booking, email }, ctx) => {
  const thisBooking = eq(bookings.id, booking);
  // The handler runs again from its start after each wait, and a stored step is skipped.
  await ctx.step("announce", () => ctx.emit("waiting for the payment"));

  const payment = await ctx.waitForSignal<string>("paid", { timeout: "15m" });
  if (payment === undefined) {
    await db.delete(bookings).where(thisBooking);
    return { ticket: null };
  }

  const ticket = await ctx.call("ticket", issueTicket.job({ booking, payment }));
  ctx.emit("ticket issued");
  await db.transaction(async (tx) => {
    await tx.update(bookings).set({ ticket }).where(thisBooking);
    await app.publish(tx, "booking.confirmed", { email, ticket });
    await ctx.complete(tx, { ticket });
  });
  return { ticket };
});

app.task(issueTicket, ({ booking, payment }) => `T${booking}-${payment}`);

const mailTicket = app.task(
  "mail_ticket",
  { args: z.object({ email: z.email(), ticket: z.string() }) },
  ({ email, ticket }) => console.log(`mailed ${ticket} to ${email}`),
);
app.subscribe("mail the ticket", "booking.confirmed", mailTicket);
