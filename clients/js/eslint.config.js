import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import ts from "typescript-eslint";

/** eslint-plugin-import's `no-cycle` passes over `import type`. This rule counts every import. */
const noCycle = {
  create(context) {
    const { program, esTreeNodeToTSNodeMap } = context.sourceCode.parserServices;
    const checker = program.getTypeChecker();
    const importedBy = (statement) =>
      statement.moduleSpecifier && checker.getSymbolAtLocation(statement.moduleSpecifier)?.valueDeclaration;
    return {
      "ImportDeclaration, ExportNamedDeclaration, ExportAllDeclaration"(node) {
        const statement = esTreeNodeToTSNodeMap.get(node);
        const reached = new Set([importedBy(statement)]);
        for (const file of reached) file?.statements?.forEach((next) => reached.add(importedBy(next)));
        if (reached.has(statement.getSourceFile())) {
          context.report({ node, message: "This import leads back to this file. Move what both need." });
        }
      },
    };
  },
};

export default defineConfig(
  { ignores: ["dist"] },
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ["**/*.ts"],
    extends: [ts.configs.recommendedTypeChecked],
    plugins: { local: { rules: { "no-cycle": noCycle } } },
    rules: { "local/no-cycle": "error" },
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
  },
);
