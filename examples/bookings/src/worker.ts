import { app } from "./contracts.js";
import { pool } from "./db.js";
import "./tasks.js";

app.onStop(() => pool.end());
await app.serve({ concurrency: 8 });
