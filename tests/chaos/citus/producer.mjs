// Enqueues for each tenant in argv, singly and then all at once, and prints the ids.
import pg from "pg";
import { App } from "pgrondo";

const tenants = process.argv.slice(1).map(Number);
const [app, db] = [new App(), new pg.Client(process.env.DATABASE_URL)];
const options = (tenant) => ({ queue: "unserved", tenant });
await db.connect();
await db.query("BEGIN");
const added = [];
for (const tenant of tenants) added.push(await app.enqueue(db, "k", {}, options(tenant)));
const jobs = tenants.map((tenant) => ({ kind: "k", options: options(BigInt(tenant)) }));
added.push(...(await app.enqueueJobs(db, jobs)));
await db.query("COMMIT");
await db.end();
console.log(JSON.stringify(added.map((job) => job.id)));
