// The waits as a tree, from thread names through functions to causes.

import { LEFT_OUT, data, frames, kinds, text } from "./data";

export interface Node {
  name: string;
  weight: number;
  parent: Node | null;
  children: Map<string, Node>;
  /** Of a cause. `null` for a thread or a function. */
  state: number | null;
}

export interface Choices {
  byCount: boolean;
  withIdle: boolean;
  withKernel: boolean;
}

function child(parent: Node, name: string, weight: number, state: number | null = null): Node {
  const node = parent.children.get(name) ?? { name, weight: 0, parent, children: new Map(), state };
  parent.children.set(name, node);
  node.weight += weight;
  return node;
}

export function grow({ byCount, withIdle, withKernel }: Choices): Node {
  const root: Node = { name: "all", weight: 0, parent: null, children: new Map(), state: null };
  for (const [thread, number, switches, ns] of data.flame.totals) {
    const kind = kinds[number];
    const weight = byCount ? switches : ns;
    if (weight === 0 || (kind.idle && !withIdle)) continue;
    root.weight += weight;
    const stack = frames(kind.stack).reverse();
    const shown = withKernel || stack.at(0)?.kernel ? stack : stack.filter((it) => !it.kernel);
    const names = kind.stack === LEFT_OUT ? ["[stack left out]"] : shown.map((it) => it.name);
    const last = [text(thread), ...names].reduce((at, name) => child(at, name, weight), root);
    child(last, `[${kind.label}]`, weight, kind.state);
  }
  return root;
}

/** Heaviest first. */
export function children(node: Node): Node[] {
  return [...node.children.values()].sort((a, b) => b.weight - a.weight);
}

/** The weight of all that passes through a matching node, each part once. */
export function matched(node: Node, matches: (node: Node) => boolean): number {
  if (matches(node)) return node.weight;
  return [...node.children.values()].reduce((sum, it) => sum + matched(it, matches), 0);
}
