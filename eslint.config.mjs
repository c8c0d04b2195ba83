import { readdirSync, readFileSync } from "node:fs";

import js from "@eslint/js";
import globals from "globals";

// The page joins its scripts into one module, so each sees the top-level names of the others.
const scripts = readdirSync("curvgraph", { recursive: true })
  .filter((path) => path.endsWith(".js") && !path.endsWith("vega.bundle.js"))
  .map((path) => `curvgraph/${path}`);

function topLevelNames(path) {
  const declaration = /^(?:(?:async )?function\*?|class|const|let) (\[[^\]]*\]|\{[^}]*\}|\w+)/gm;
  return [...readFileSync(path, "utf8").matchAll(declaration)].flatMap((match) => match[1].match(/\w+/g));
}

const settingsOfScripts = scripts.map((path) => {
  const otherScripts = scripts.filter((other) => other !== path);
  const sharedNames = otherScripts.flatMap(topLevelNames).map((name) => [name, "writable"]);
  return {
    files: [path],
    languageOptions: {
      sourceType: "script",
      globals: { ...globals.browser, vegaEmbed: "readonly", ...Object.fromEntries(sharedNames) },
    },
    rules: {
      ...js.configs.recommended.rules,
      eqeqeq: ["error", "smart"],
      "no-var": "error",
      "prefer-const": "error",
      "id-denylist": ["error", "own", "found"],
      // A top-level name may be used by another script, or hide one of the browser's, such as `status`.
      "no-unused-vars": ["error", { vars: "local" }],
      "no-redeclare": ["error", { builtinGlobals: false }],
    },
  };
});

export default [{ ignores: ["**/vega.bundle.js"] }, ...settingsOfScripts];
