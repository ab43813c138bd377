import js from "@eslint/js";
import globals from "globals";
import ts from "typescript-eslint";

export default [
  { ignores: ["**/dist"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["**/pgrondo-web/src/assets/*.js"], languageOptions: { globals: globals.browser } },
  ...ts.configs.strict.map((config) => ({ ...config, files: ["**/*.ts", "**/*.mts"] })),
];
