// Helpers for an application's own tests. None of them needs a supervisor, and only `enqueued` and
// `drain` need a database.
export { drain, enqueued } from "./drain.js";
export { FakeJob, runChunk } from "./fake-job.js";
export { recorder } from "./recorder.js";
export { simulate, type SimulatedJob } from "./simulation.js";
