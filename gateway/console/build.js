// Writes dist/. With --check, fails instead if dist/ differs from what it would write.
import { build } from "esbuild";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";

/** @type {import("esbuild").Plugin} */
const librariesApart = {
  name: "libraries-apart",
  setup: (bundler) =>
    bundler.onResolve({ filter: /^(#libraries|preact\/jsx-runtime)$/ }, () => ({
      path: "./libraries.js",
      external: true,
    })),
};

/** @param {import("esbuild").BuildOptions} options */
const bundle = (options) =>
  build({
    ...options,
    bundle: true,
    format: "esm",
    minify: true,
    lineLimit: 500,
    legalComments: "none",
    outdir: "dist",
    metafile: true,
    write: false,
  });

/** @param {string[]} inputs */
function licensesOf(inputs) {
  const folders = new Set(
    inputs.flatMap((path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? []),
  );
  const notices = [...folders].sort().map((folder) => {
    const { name, version } = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
    const file = readdirSync(folder).find((file) => /^licen[cs]e/i.test(file));
    if (!file) throw new Error(`${name} has no licence file`);
    return `${name} ${version}\n\n${readFileSync(join(folder, file), "utf8").trim()}\n`;
  });
  return notices.join(`\n${"-".repeat(80)}\n\n`);
}

const [own, libraries] = await Promise.all([
  bundle({
    entryPoints: [
      { in: "src/main.tsx", out: "console" },
      { in: "src/styles/all.css", out: "console" },
    ],
    plugins: [librariesApart],
  }),
  bundle({ entryPoints: ["src/libraries.ts"] }),
]);
const licenses = { path: "dist/licenses.txt", text: licensesOf(Object.keys(libraries.metafile.inputs)) };

for (const { path, text } of [...own.outputFiles, ...libraries.outputFiles, licenses]) {
  if (!process.argv.includes("--check")) {
    writeFileSync(path, text);
  } else if (readFileSync(path, "utf8") !== text) {
    console.error(`${relative(".", path)} is out of date: run "npm run build"`);
    process.exitCode = 1;
  }
}
