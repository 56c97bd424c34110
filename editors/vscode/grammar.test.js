// Runs the grammar in VS Code's own engine. The Python tests hold its words against the language's.

const assert = require("node:assert");
const fs = require("node:fs");
const test = require("node:test");
const oniguruma = require("vscode-oniguruma");
const textmate = require("vscode-textmate");

const registry = new textmate.Registry({
  onigLib: oniguruma.loadWASM(fs.readFileSync(require.resolve("vscode-oniguruma/release/onig.wasm"))).then(() => oniguruma),
  loadGrammar: async () => require("./syntaxes/hw.tmLanguage.json"),
});

// Each line, with the scope that some of its pieces must have. `source` is no colour at all.
const LINES = {
  'use "a#b.c" for model # why': { use: "keyword", '"a#b.c"': "string", for: "keyword", model: "constant", "# why": "comment" },
  "instr dot(cost: i8[0x10] @ spad aligned 4 B)": {
    dot: "entity.name.function", cost: "variable.parameter", i8: "storage.type", "0x10": "constant.numeric",
    spad: "entity.name.type", aligned: "keyword", B: "keyword.other.unit",
  },
  "          wait: f32)": { wait: "variable.parameter" },
  "    does cost[n] max= abs(B) * 1e-3": { does: "keyword", cost: "source", "max=": "keyword.operator", abs: "support.function", B: "source", "1e-3": "constant.numeric" },
  "    emit for i in 0..4": { emit: "keyword", for: "keyword", in: "keyword", 0: "constant.numeric", "..": "keyword.operator" },
  "        wait = llvm.x86.pmadd.512(a)": { wait: "source", "llvm.x86.pmadd.512": "entity.name.function" },
  "    emit  # a block": { emit: "keyword" },
  "    assume -1 <= a": { assume: "keyword" },
  "    memory l1(size = DIM KiB, bandwidth = 8 B / cycle, per = core)": {
    size: "entity.other.attribute-name", DIM: "source", KiB: "keyword.other.unit", cycle: "keyword.other.unit", core: "constant",
  },
};

for (const [line, expected] of Object.entries(LINES)) {
  test(line, async () => {
    const { tokens } = (await registry.loadGrammar("source.hw")).tokenizeLine(line, textmate.INITIAL);
    for (const [piece, scope] of Object.entries(expected)) {
      const start = line.indexOf(piece);
      const found = tokens.find((token) => token.startIndex <= start && start + piece.length <= token.endIndex);
      assert.ok(found?.scopes.at(-1).startsWith(scope), `${piece} is ${found?.scopes.at(-1)}`);
    }
  });
}
