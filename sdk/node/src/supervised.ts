// A process that `pgrondo run` has started, directly or through a launcher. It is ours to end.
import { once } from "node:events";
import { connect, Socket, type SocketConstructorOpts } from "node:net";
import { Channel } from "./channel.js";
import { idOf } from "./link.js";
import type { Run } from "./run.js";
import { Child, type Offer } from "./serve.js";
import { onCharge } from "./strays.js";

/** How long a job may run on after a stray error, before this process makes way for another. */
const STRAY_GRACE_MS = 5000;

/** @internal */
export interface Supervisor {
  path: string | undefined;
  slot: string | undefined;
  descriptor: string | undefined;
}

/** @internal Clears the variables, so that a subprocess does not take itself for the child. */
export function takeSupervisor(): Supervisor | undefined {
  const { env } = process;
  const found = { path: env.PGRONDO_SOCKET, slot: env.PGRONDO_SLOT, descriptor: env.PGRONDO_FD };
  delete env.PGRONDO_SOCKET;
  delete env.PGRONDO_SLOT;
  delete env.PGRONDO_FD;
  // Node cannot fork. An ordinary hello tells the supervisor so, and it starts each child by itself.
  delete env.PGRONDO_PRELOAD;
  return (found.path ?? found.descriptor) === undefined ? undefined : found;
}

async function open({ path, slot, descriptor }: Supervisor): Promise<[Channel, object]> {
  if (path !== undefined) {
    const channel = new Channel((onread) => connect({ path, onread }), true);
    try {
      await once(channel.socket, "connect");
      return [channel, { slot, pid: process.pid }];
    } catch (error) {
      // A launcher that changes user, or hides the folder, may still pass the descriptor on.
      if (descriptor === undefined) throw error;
    }
  }
  const options = { fd: Number(descriptor), readable: true, writable: false };
  const inherited = (onread: unknown): Socket =>
    new Socket({ ...options, onread } as SocketConstructorOpts);
  return [new Channel(inherited, true), {}];
}

/** @internal Resolves, with the exit code, when the supervisor retires this process. */
export async function serveSupervisor(supervisor: Supervisor, offer: Offer): Promise<number> {
  const [channel, identity] = await open(supervisor).catch((error: unknown) => {
    console.error(`pgrondo: cannot reach the supervisor: ${String(error)}`);
    return process.exit(1);
  });
  const slots = Math.max(1, Number(process.env.PGRONDO_JOBS_PER_CHILD) || 1);
  const child = new Child(channel, offer, slots);
  // The first release sets no path, and knows neither `retire` nor `started`.
  const isRecent = supervisor.path !== undefined;
  const retire = (): void => void (isRecent && channel.send('{"type":"retire"}\n'));
  if (isRecent) process.on("SIGTERM", retire);
  endHungJobs(child, channel, retire);
  await new Promise<void>((retired) => {
    channel.listener = {
      receive: (frames) => child.receive(frames),
      drained() {},
      // With the supervisor the leases are gone, so nothing of those jobs may run any longer.
      ended: () => (child.isIdle ? retired() : process.exit(1)),
    };
    child.hello(isRecent ? { ...identity, starts: true } : identity);
  });
  return 0;
}

/**
 * A callback that threw may have been the one to resolve the job's promise. Only an exit ends such
 * a job for sure, so the process takes no more jobs, lets the others finish, and then exits.
 */
function endHungJobs(child: Child, channel: Channel, retire: () => void): void {
  const overdue = new WeakSet<Run>();
  const endIfAlone = (): void => {
    const { running } = child;
    if (running.length === 0 || !running.every((run) => overdue.has(run))) return;
    channel.send(running.map((run) => run.threw(undefined)).join(""));
    process.exit(0);
  };
  onCharge((run) => {
    setTimeout(() => {
      if (run.ended) return;
      console.error(`pgrondo: job ${idOf(run.job)} has not ended since its stray error`);
      overdue.add(run);
      retire();
      child.onFinish = endIfAlone;
      endIfAlone();
    }, STRAY_GRACE_MS);
  });
}
