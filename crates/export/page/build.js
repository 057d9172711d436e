// Bundles the page's script into dist/, with the licences of the libraries in it.
// With --check it only fails if dist/ is out of date.

import { mkdirSync, readFileSync, readdirSync, writeFileSync } from "node:fs";

import { build } from "esbuild";

const BUNDLE = "dist/page.js";

const { outputFiles, metafile } = await build({
  entryPoints: ["src/page.tsx"],
  bundle: true,
  minify: true,
  legalComments: "none",
  target: "es2022",
  metafile: true,
  write: false,
});
const used = Object.entries(Object.values(metafile.outputs)[0].inputs).filter(
  ([, input]) => input.bytesInOutput > 0,
);
const folders = new Set(
  used.flatMap(([path]) => path.match(/^node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
);
const licences = [...folders].sort().map((folder) => {
  const file = readdirSync(folder).find((name) => name.startsWith("LICENSE"));
  return `${folder.replace("node_modules/", "")}\n\n${readFileSync(`${folder}/${file}`, "utf8")}`;
});
const script = `${outputFiles[0].text}/* This script includes these libraries.\n\n${licences.join("\n")}*/\n`;

if (!process.argv.includes("--check")) {
  mkdirSync("dist", { recursive: true });
  writeFileSync(BUNDLE, script);
} else if (readFileSync(BUNDLE, "utf8") !== script) {
  console.error(`${BUNDLE} is out of date: run \`make page\``);
  process.exit(1);
}
