import { app } from "./contracts.js";
import { pool } from "./db.js";

await app.migrate();
await pool.query(`
  CREATE TABLE IF NOT EXISTS bookings (
    id integer PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
    seat text NOT NULL UNIQUE,
    email text NOT NULL,
    ticket text
  )`);
await pool.end();
