// Who waits for whom: deadlocks as their cycles, and the chains as one graph and as a list.

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";

import { data, type Chain, type Finding } from "./data";
import { Cut, Share, Site, Steps } from "./parts";
import { Picture, type Arrow, type Box, type Drawing } from "./picture";
import { duration } from "./units";

const MAX_DRAWN = 12;
/** A chain under one part in this many of all is not drawn. */
const NEGLIGIBLE = 100;

function cycleDrawing({ title, cycle }: Finding): Drawing {
  const boxes = new Map<string, Box>();
  const arrows = new Map<string, Arrow>();
  const join = (from: string, words: string, to: string): void => {
    arrows.set(JSON.stringify([from, to]), { from, to, lines: [words], share: 0.1 });
  };
  for (const it of cycle)
    boxes.set(it.thread, { id: it.thread, lines: [it.thread, it.function ?? ""] });
  for (const { thread, object, isLock, holder } of cycle) {
    if (holder !== null && !boxes.has(holder)) boxes.set(holder, { id: holder, lines: [holder] });
    if (object === null) {
      if (holder !== null) join(thread, "waits for", holder);
      continue;
    }
    // Locks of one array have one name, and different holders.
    const id = JSON.stringify([object, holder]);
    boxes.set(id, { id, lines: [object], isRound: true });
    join(thread, "waits for", id);
    if (holder !== null) join(id, isLock ? "held by" : "other end", holder);
  }
  return { title, boxes: [...boxes.values()], arrows: [...arrows.values()] };
}

export function Cycle({ finding }: { finding: Finding }): JSX.Element | null {
  const drawing = useMemo(() => cycleDrawing(finding), [finding]);
  return drawing.arrows.length > 0 ? <Picture drawing={drawing} /> : null;
}

function chainDrawing(chains: Chain[]): Drawing {
  const boxes = new Map<string, Box>();
  const sums = new Map<string, { from: string; to: string; doing: string; lost: number }>();
  for (const { lost, root, steps } of chains) {
    const ids = steps.map(({ thread, place }, depth) => {
      // One function can wait and hold, and the two are then different threads.
      const id = JSON.stringify([thread, place.own ?? place.name, depth]);
      boxes.set(id, { id, lines: [place.own ?? place.name, thread] });
      return id;
    });
    boxes.set(root, { id: root, lines: [root], isRound: true });
    steps.forEach(({ doing }, at) => {
      const ends = { from: ids[at], to: ids.at(at + 1) ?? root, doing };
      const key = JSON.stringify(ends);
      sums.set(key, { ...ends, lost: lost + (sums.get(key)?.lost ?? 0) });
    });
  }
  const arrows = [...sums.values()].map(({ from, to, doing, lost }) => {
    const lines = [doing.replace(/lock@.*::(\w+::)/, "lock@…$1"), duration(lost)];
    return { from, to, lines, share: lost / total };
  });
  return { title: "The costliest of the chains below", boxes: [...boxes.values()], arrows };
}

const { shown, all, total } = data.chains;
const drawn = shown.filter((chain) => chain.lost >= total / NEGLIGIBLE).slice(0, MAX_DRAWN);

export function Chains(): JSX.Element {
  const drawing = useMemo(() => chainDrawing(drawn), []);
  if (shown.length === 0) return <p class="card">No chain of waiting shows in this recording.</p>;
  return (
    <>
      {data.findings
        .filter((it) => it.cycle.length > 0)
        .map((finding) => (
          <article class="card">
            <h2>{finding.title}</h2>
            <Cycle finding={finding} />
          </article>
        ))}
      <p class="quiet">
        Each arrow leads from a thread to what it waits for, down to a root cause.
        {drawn.length < all && ` The ${drawn.length} costliest chains are drawn.`}
      </p>
      {drawn.length > 0 && <Picture drawing={drawing} />}
      {shown.map(({ lost, root, clauses, steps }) => (
        <details class="chain">
          <summary>
            <Share part={lost} whole={total} /> <b>{duration(lost)}</b>, caused by {root}
            <div class="note">
              <Steps clauses={clauses} />
            </div>
          </summary>
          {steps.map(({ thread, place, doing }) => (
            <Site place={place}>
              {thread}, {doing}
            </Site>
          ))}
        </details>
      ))}
      <Cut shown={shown.length} all={all} rest="holdup why --json" />
    </>
  );
}
