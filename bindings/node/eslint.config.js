// For all the JavaScript in the repository: `npm run lint` starts at its root.

import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["**/dist", "**/target", "**/.venv"]),
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ["**/src/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname },
    },
  },
);
