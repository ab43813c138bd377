// Checks a delivery's signature, as the Standard Webhooks specification defines it.
import { createHmac, timingSafeEqual } from "node:crypto";

const TOLERANCE_SECONDS = 300;
/** The supervisor signs with no shorter one, so such a key could only let a stranger in. */
const SHORTEST_KEY = 24;
const SECRET = /^(?:whsec_)?([A-Za-z0-9+/]+={0,2})$/;

export type HeaderReader = (name: string) => string | undefined;

/** The keys of one or more secrets. The error never shows a secret. */
export function keysOf(secrets: unknown): Buffer[] {
  const texts = [secrets]
    .flat()
    .flatMap((each) => (typeof each === "string" ? each.trim().split(/\s+/) : ""));
  const keys = texts.map((text) => Buffer.from(SECRET.exec(text)?.[1] ?? "", "base64"));
  if (keys.length === 0 || keys.some((key) => key.length < SHORTEST_KEY)) {
    throw new TypeError(
      `the handler needs the pool's secret, of ${SHORTEST_KEY} bytes or more, in the form whsec_BASE64`,
    );
  }
  return keys;
}

/** Whether the headers could be those of a delivery: if not, the body need not be read. */
export function isFresh(header: HeaderReader): boolean {
  const timestamp = header("webhook-timestamp") ?? "";
  if (!header("webhook-id") || !header("webhook-signature") || !/^\d+$/.test(timestamp))
    return false;
  return Math.abs(Date.now() / 1000 - Number(timestamp)) <= TOLERANCE_SECONDS;
}

export function isSigned(header: HeaderReader, body: Buffer, keys: Buffer[]): boolean {
  const head = `${header("webhook-id")}.${header("webhook-timestamp")}.`;
  const given = (header("webhook-signature") ?? "").split(" ").map((each) => Buffer.from(each));
  return keys.some((key) => {
    const digest = createHmac("sha256", key).update(head).update(body).digest("base64");
    const expected = Buffer.from(`v1,${digest}`);
    return given.some((each) => each.length === expected.length && timingSafeEqual(each, expected));
  });
}
