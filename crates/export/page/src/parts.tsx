// Small pieces that several views use.

import type { ComponentChildren, JSX } from "preact";

import { LEFT_OUT, STATES, frames, type Frame, type Place, type StackId } from "./data";
import { count, percent } from "./units";

export function Stack({ id, own }: { id: StackId; own?: string | null }): JSX.Element {
  const all = frames(id);
  if (all.length === 0) {
    const reason = id === LEFT_OUT ? "Its stack is left out, to keep the page small." : "No stack.";
    return <p class="quiet">{reason}</p>;
  }
  const [kernel, user] = [all.filter((it) => it.kernel), all.filter((it) => !it.kernel)];
  const list = (some: Frame[]): JSX.Element => (
    <ol class="stack">
      {some.map((frame) => (
        <li class={frame.name === own ? "own" : ""}>
          <code>{frame.name}</code> <span class="quiet">{frame.source}</span>
        </li>
      ))}
    </ol>
  );
  if (kernel.length === 0 || user.length === 0) return list(all);
  return (
    <>
      <details open={kernel.some((frame) => frame.name === own)}>
        <summary class="quiet">in the kernel</summary>
        {list(kernel)}
      </details>
      {list(user)}
    </>
  );
}

export function Name({ place }: { place: Place }): JSX.Element {
  return (
    <>
      <code>{place.name}</code> <span class="quiet">{place.source}</span>
    </>
  );
}

/** A place that opens to show its stack. */
export function Site(props: {
  place: Place;
  open?: boolean;
  children?: ComponentChildren;
}): JSX.Element {
  return (
    <details class="site" open={props.open}>
      <summary>
        <Name place={props.place} />
        <div class="note">{props.children}</div>
      </summary>
      <Stack id={props.place.stack} own={props.place.own} />
    </details>
  );
}

export function Share({ part, whole }: { part: number; whole: number }): JSX.Element {
  return (
    <span class="share">
      <meter value={part} max={Math.max(whole, 1)} aria-hidden="true" /> {percent(part, whole)}
    </span>
  );
}

export function Check(props: {
  label: string;
  on: boolean;
  set: (on: boolean) => void;
}): JSX.Element {
  const toggle = (): void => {
    props.set(!props.on);
  };
  return (
    <label>
      <input type="checkbox" checked={props.on} onChange={toggle} /> {props.label}
    </label>
  );
}

export function Legend({ from }: { from: number }): JSX.Element {
  return (
    <ul class="legend">
      {STATES.slice(from).map(([name, meaning]) => (
        <li>
          <i class={name} /> {meaning}
        </li>
      ))}
    </ul>
  );
}

/** A chain, a step to a line. */
export function Steps({ clauses }: { clauses: string[] | null }): JSX.Element {
  return (
    <>
      {clauses?.map((clause) => (
        <div>{clause}</div>
      ))}
    </>
  );
}

/** Says that a list was cut, and which command has the rest. */
export function Cut(props: { shown: number; all: number; rest: string }): JSX.Element | null {
  if (props.shown >= props.all) return null;
  return (
    <p class="quiet">
      These are the first {count(props.shown)} of {count(props.all)}. <code>{props.rest}</code> has
      all.
    </p>
  );
}

export function Notes({ lines }: { lines: (string | null)[] }): JSX.Element {
  return <>{lines.map((line) => line && <p class="quiet">{line}</p>)}</>;
}
