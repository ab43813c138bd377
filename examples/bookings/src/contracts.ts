// All that the web side and the worker share. It imports no handler.
import { App } from "pgrondo";
import { z } from "zod";

export const app = new App({ name: "bookings", defaults: { maxAttempts: 5, timeout: "30s" } });

export const holdSeat = app.contract("hold_seat", {
  args: z.object({ booking: z.int(), email: z.email() }),
  result: z.object({ ticket: z.string().nullable() }),
});

export const issueTicket = app.contract("issue_ticket", {
  args: z.object({ booking: z.int(), payment: z.string() }),
  result: z.string(),
});
