// Helpers for an application's own tests. None of them needs a supervisor, and only `enqueued` and
// `drain` need a database.
export { drain, enqueued } from "./testing/drain.js";
export { FakeJob, runChunk } from "./testing/fake-job.js";
export { recorder } from "./testing/recorder.js";
export { simulate, type SimulatedJob } from "./testing/simulation.js";
