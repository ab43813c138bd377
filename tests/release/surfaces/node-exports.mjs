// Prints the facts of the built Node package in the given folder: what loads, and its declarations.
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { join } from "node:path";

const folder = process.argv[2];
// A file in the package can name the package, and then sees it through its `exports`.
const inside = join(folder, "user.cts");
const require = createRequire(inside);
const ts = require("typescript");
const options = {
  module: ts.ModuleKind.Node16,
  strict: true,
  skipLibCheck: true,
  types: ["node"],
  typeRoots: [join(folder, "node_modules/@types")],
};
const entries = ["pgrondo", "pgrondo/testing"].map((name) => ({
  name,
  file: ts.resolveModuleName(name, inside, options, ts.sys).resolvedModule.resolvedFileName,
}));
const program = ts.createProgram(
  entries.map(({ file }) => file),
  options,
);
const checker = program.getTypeChecker();

const isOurs = (symbol) =>
  symbol.declarations?.some((node) => !node.getSourceFile().fileName.includes("node_modules"));
const isOptional = (symbol) => symbol.flags & ts.SymbolFlags.Optional;

const written = (type) => checker.typeToString(type, undefined, ts.TypeFormatFlags.NoTruncation);

/**
 * The names under which a type serves. It may gain parameters that have defaults, an argument may
 * gain optional fields, and a result may become a subtype of what it was.
 */
function* names(type, isResult) {
  yield written(type);
  if (isResult && type.isIntersection()) yield written(type).replace(/ & \{[^{}]*\}$/, "");
  if (type.isTypeParameter() && type.getDefault()) yield written(type.getDefault());
  if (!isResult && type.isIntersection()) {
    const [first, ...added] = type.types;
    if (added.every((each) => each.getProperties().every(isOptional))) yield written(first);
  }
  if (!type.target?.isClassOrInterface() || !isOurs(type.symbol)) return;
  const parameters = type.target.localTypeParameters ?? [];
  const given = checker.getTypeArguments(type).slice(0, parameters.length);
  for (let last = given.length - 1; last > 0; last--) {
    const fallback = parameters[last].getDefault();
    const implied = given[parameters.indexOf(fallback)] ?? fallback;
    if (given[last] !== implied && given[last].getDefault() !== implied) break;
    yield `${type.symbol.name}<${given.slice(0, last).map(written).join(", ")}>`;
  }
  if (isResult) yield* checker.getBaseTypes(type.target).map(written);
}

/** One fact for each member of a union, so that it may gain members. */
function* typeFacts(subject, type) {
  // A named union of objects, such as Target, is spelt out once, where it is declared.
  const name = type.aliasSymbol?.name;
  const hasObjects = type.isUnion() && type.types.every((each) => each.symbol);
  if (name && hasObjects && !subject.endsWith(` ${name}`)) return yield `${subject} may be ${name}`;
  for (const member of type.isUnion() ? type.types : [type]) {
    const isLiteralObject = member.symbol?.name === "__type" && member.getProperties().length > 0;
    if (isLiteralObject && isOurs(member.symbol)) yield* memberFacts(subject, member);
    else
      for (const text of names(member, subject.endsWith(" result")))
        yield `${subject} may be ${text}`;
  }
}

function* signatureFacts(subject, signature) {
  const { parameters, minArgumentCount } = signature;
  for (let count = minArgumentCount; count <= parameters.length; count++)
    yield `${subject} takes ${count} arguments`;
  for (const [index, parameter] of parameters.entries()) {
    yield* typeFacts(`${subject} argument ${index + 1}`, checker.getTypeOfSymbol(parameter));
    // The checker orders a union as it met the members, which any other change may disturb.
    const declared = parameter.valueDeclaration?.type?.getText() ?? "";
    if (/^\w+<.*" \| ".*>$/.test(declared))
      yield `${subject} argument ${index + 1} may be ${declared}`;
  }
  yield* typeFacts(`${subject} result`, signature.getReturnType());
}

function* valueFacts(subject, type) {
  const signatures = type.getCallSignatures();
  if (signatures.length === 0) yield* typeFacts(subject, type);
  for (const signature of signatures) yield* signatureFacts(`${subject}()`, signature);
}

function* memberFacts(subject, type) {
  for (const member of type.getProperties().filter(isOurs)) {
    if (member.name.startsWith("#") || member.name.startsWith("__")) continue;
    if (isOptional(member)) yield `${subject}.${member.name} is optional`;
    yield* valueFacts(`${subject}.${member.name}`, checker.getTypeOfSymbol(member));
  }
}

function* exportFacts(subject, exported, isValue) {
  const symbol =
    exported.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(exported) : exported;
  const declared = checker.getDeclaredTypeOfSymbol(symbol);
  yield `${subject} is declared`;
  if (symbol.flags & (ts.SymbolFlags.Class | ts.SymbolFlags.Interface)) {
    yield* memberFacts(subject, declared);
    const constructors = isValue ? checker.getTypeOfSymbol(symbol).getConstructSignatures() : [];
    for (const signature of constructors) yield* signatureFacts(`${subject} new`, signature);
  } else {
    const isAlias = symbol.flags & ts.SymbolFlags.TypeAlias;
    yield* valueFacts(subject, isAlias ? declared : checker.getTypeOfSymbol(symbol));
  }
}

function imported(name) {
  const code = `console.log(JSON.stringify(Object.keys(await import("${name}"))))`;
  const printed = execFileSync("node", ["--input-type=module", "-e", code], { cwd: folder });
  return JSON.parse(printed);
}

for (const { name, file } of entries) {
  const [required, importable] = [require(name), imported(name)];
  const module = checker.getSymbolAtLocation(program.getSourceFile(file));
  for (const exported of checker.getExportsOfModule(module)) {
    const subject = `${name} ${exported.name}`;
    const isValue = exported.name in required;
    if (isValue) console.log(`${subject} loads by require`);
    if (importable.includes(exported.name)) console.log(`${subject} loads by import`);
    for (const fact of exportFacts(subject, exported, isValue)) console.log(fact);
  }
}
