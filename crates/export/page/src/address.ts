// The reader's place, kept after the # of the address: `#view/path?setting=value`.

import { useEffect, useState } from "preact/hooks";

/** Browsers refuse to change the address as often as a drag would. */
const CALM_MS = 150;

export type Changes = Record<string, string | number | boolean | null>;

export interface Address {
  view: string;
  path: string[];
  settings: URLSearchParams;
}

let current = location.hash;
let pending: number | undefined;

function parse(hash: string): Address {
  const [place, ...query] = hash.slice(1).split("?");
  const [view, ...path] = place.split("/");
  return { view, path, settings: new URLSearchParams(query.join("?")) };
}

function flush(): void {
  if (pending !== undefined) history.replaceState(null, "", current);
  clearTimeout(pending);
  pending = undefined;
}

function change(changes: Changes): void {
  const { view, path, settings } = parse(current);
  for (const [name, value] of Object.entries(changes)) {
    if (value === null || value === false || value === "") settings.delete(name);
    else settings.set(name, String(value === true ? 1 : value));
  }
  current = `#${[view, ...path].join("/")}${settings.size > 0 ? `?${settings}` : ""}`;
  dispatchEvent(new Event("place"));
}

/** A step that Back undoes. */
export function go(changes: Changes): void {
  flush();
  change(changes);
  if (current !== location.hash) history.pushState(null, "", current);
}

/** For typing, dragging and the like, whose steps are not worth keeping. */
export function adjust(changes: Changes): void {
  change(changes);
  pending ??= setTimeout(flush, CALM_MS);
}

export function useAddress(): Address {
  const [hash, setHash] = useState(current);
  useEffect(() => {
    addEventListener("place", () => setHash(current));
    setHash(current);
  }, []);
  return parse(hash);
}

addEventListener("click", flush, { capture: true });
addEventListener("hashchange", () => {
  clearTimeout(pending);
  [pending, current] = [undefined, location.hash];
  dispatchEvent(new Event("place"));
});

/** The row of a list that a part of the address names. */
export function row<Row>(rows: Row[], number: string | null | undefined): Row | undefined {
  return /^\d+$/.test(number ?? "") ? rows.at(Number(number)) : undefined;
}
