// Who waits for whom: the chains as one graph, and as a list.

import { Graph, layout } from "@dagrejs/dagre";
import type { JSX } from "preact";
import { useMemo } from "preact/hooks";

import { data, type Chain } from "./data";
import { Share, Site } from "./parts";
import { duration, tail } from "./units";

const LETTER = 7.3;
const MAX_LETTERS = 44;
const MAX_DRAWN = 12;
/** A chain under one part in this many of all is not drawn. */
const NEGLIGIBLE = 100;

interface Point {
  x: number;
  y: number;
}

/** The layout adds the position. */
interface Label extends Partial<Point> {
  lines: string[];
  width: number;
  height: number;
  isRoot?: boolean;
  lost?: number;
  points?: Point[];
}

function label(...texts: string[]): Label {
  const lines = texts.map((line) => tail(line, MAX_LETTERS));
  const width = 20 + LETTER * Math.max(...lines.map((line) => line.length));
  return { lines, width, height: 12 + 16 * lines.length };
}

function lay(chains: Chain[]): { nodes: Label[]; edges: Label[]; width: number; height: number } {
  const graph = new Graph<{ width?: number; height?: number }, Label, Label>({ multigraph: true });
  graph.setGraph({ ...{ ranksep: 36, nodesep: 30, marginx: 8, marginy: 8 } } as object);
  for (const { lost, root, steps } of chains) {
    const ids = steps.map(({ thread, place }, depth) => {
      // One function can wait and hold, and the two are then different threads.
      const id = JSON.stringify([thread, place.own ?? place.name, depth]);
      graph.setNode(id, label(place.own ?? place.name, thread));
      return id;
    });
    graph.setNode(root, { ...label(root.replace("_", " ")), isRoot: true });
    steps.forEach(({ doing }, at) => {
      const edge = { v: ids[at], w: ids.at(at + 1) ?? root, name: doing };
      const total = lost + (graph.hasEdge(edge) ? (graph.edge(edge).lost ?? 0) : 0);
      graph.setEdge(edge, {
        ...label(doing.replace(/lock@.*::(\w+::)/, "lock@…$1"), duration(total)),
        lost: total,
      });
    });
  }
  layout(graph);
  const { width = 0, height = 0 } = graph.graph();
  const edges = graph.edges().map((edge) => graph.edge(edge));
  return { nodes: graph.nodes().map((node) => graph.node(node)), edges, width, height };
}

function Lines({ of }: { of: Label }): JSX.Element {
  const { lines, x = 0, y = 0 } = of;
  return (
    <>
      {lines.map((line, row) => (
        <text x={x} y={y + 16 * row - 8 * (lines.length - 1)} class={row > 0 ? "quiet" : ""}>
          {line}
        </text>
      ))}
    </>
  );
}

function Picture({ chains }: { chains: Chain[] }): JSX.Element {
  const { nodes, edges, width, height } = useMemo(() => lay(chains), [chains]);
  const arrow = (edge: Label): JSX.Element => (
    <g>
      <polyline
        points={edge.points?.map(({ x, y }) => `${x},${y}`).join(" ")}
        stroke-width={1 + (6 * (edge.lost ?? 0)) / data.chains.total}
        marker-end="url(#head)"
      />
      <Lines of={edge} />
    </g>
  );
  const box = (node: Label): JSX.Element => {
    const { x = 0, y = 0, width, height, isRoot } = node;
    const corner = { x: x - width / 2, y: y - height / 2, rx: isRoot ? height / 2 : 4 };
    return (
      <g class={isRoot ? "root" : ""}>
        <rect {...{ width, height, ...corner }} />
        <Lines of={node} />
      </g>
    );
  };
  return (
    <svg
      class="graph"
      viewBox={`0 0 ${width} ${height}`}
      style={{ maxWidth: `${width}px` }}
      role="img"
    >
      <title>The costliest of the chains below, as a graph</title>
      <marker
        id="head"
        refX="11"
        refY="6"
        markerWidth="12"
        markerHeight="12"
        markerUnits="userSpaceOnUse"
        orient="auto"
      >
        <path d="M0 0 12 6 0 12z" />
      </marker>
      {edges.map(arrow)}
      {nodes.map(box)}
    </svg>
  );
}

const { shown, total } = data.chains;
const drawn = shown.filter((chain) => chain.lost >= total / NEGLIGIBLE).slice(0, MAX_DRAWN);

export function Chains(): JSX.Element {
  if (shown.length === 0) return <p class="card">No chain of waiting shows in this recording.</p>;
  return (
    <>
      <p class="quiet">
        Each arrow leads from a thread to what it waits for, down to a root cause.
      </p>
      {drawn.length > 0 && <Picture chains={drawn} />}
      {shown.map(({ lost, sentence, steps }) => (
        <details class="chain">
          <summary>
            <Share part={lost} whole={total} /> <b>{duration(lost)}</b> {sentence}
          </summary>
          {steps.map(({ thread, place, doing }) => (
            <Site place={place}>
              {thread}, {doing}
            </Site>
          ))}
        </details>
      ))}
    </>
  );
}
