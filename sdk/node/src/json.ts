import type { Decimal } from "./values.js";

type Kept = string | number | boolean | bigint | null | Decimal;
type Refused =
  | symbol
  | ((...args: never[]) => unknown)
  | ReadonlyMap<unknown, unknown>
  | ReadonlySet<unknown>
  | PromiseLike<unknown>
  | RegExp
  | ArrayBufferView;

/** A bigint that a number can hold comes back as a number. `Missing` stands for `undefined`. */
type Stored<T, Missing> = unknown extends T
  ? T
  : T extends bigint | Decimal
    ? T | number
    : T extends Kept
      ? T
      : T extends undefined
        ? Missing
        : T extends { toJSON(): infer J }
          ? Stored<J, Missing>
          : T extends Refused
            ? never
            : T extends readonly unknown[]
              ? { [K in keyof T]: Stored<T[K], null> }
              : T extends object
                ? { [K in keyof T]: Stored<T[K], undefined> }
                : T;

/** What a `T` is once it has been stored and read again: a `Date` is a string, for one. */
export type Jsonified<T> = Stored<T, null>;
