// Checks of what plain JavaScript passes, where a mistake would otherwise go unseen or be told badly.

function mistakeIn(options: unknown, what: string, names: readonly string[]): string | undefined {
  const takes = `${what} takes the options { ${names.join(", ")} }`;
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    throw new TypeError(`${takes}, in an object`);
  }
  const unknown = Object.keys(options).find((name) => !names.includes(name));
  return unknown === undefined ? undefined : `${takes}, and no ${JSON.stringify(unknown)}`;
}

/** For the options that Node itself reads. SQL checks the others. */
export function checkOptions<O>(options: O, what: string, names: (keyof O & string)[]): void {
  const mistake = mistakeIn(options, what, names);
  if (mistake) throw new TypeError(mistake);
}

const warned = new Set<string>();

/** The same for a call of version 0.1, where working programs may pass names that it ignores. */
export function warnOfOptions<O>(options: O, what: string, names: (keyof O & string)[]): void {
  const mistake = mistakeIn(options, what, names);
  if (mistake === undefined || warned.has(what)) return;
  warned.add(what);
  process.emitWarning(`pgrondo: ${mistake}`);
}

/** A text is iterable too, and "12" would pass for the jobs 1 and 2. */
export function listOf<T>(given: Iterable<T>, what: string): T[] {
  if (typeof given !== "object" || given === null || !(Symbol.iterator in given)) {
    throw new TypeError(`${what} must be in an array`);
  }
  return [...given];
}

export function checkFunction(given: unknown, usage: string): void {
  if (typeof given !== "function") throw new TypeError(`a function is missing: write ${usage}`);
}

export function checkName(given: unknown, usage: string): void {
  if (typeof given !== "string") throw new TypeError(`a name is missing: write ${usage}`);
}
