// Draws threads' states over time.

import { tickStep, ticks } from "d3-array";

import { RUNNABLE, RUNNING, STATES, data, kinds, type Wait } from "./data";
import { tail } from "./units";

export const ROW = 20;
export const AXIS = 22;

/** The room for the threads' names. */
export function labelsOf(canvas: HTMLCanvasElement): number {
  return Math.min(190, Math.floor(canvas.clientWidth / 3));
}

/** Nanoseconds from the start of the recording. */
export type Range = readonly [from: number, until: number];

const { lanes, waits, slice } = data.timeline;
const FULL_SHARE = 35;

/** Each lane's waits, in order of time. */
export const waitsOf: Wait[][] = lanes.map(() => []);
for (const wait of waits) waitsOf[wait[0]].push(wait);
for (const list of waitsOf) list.sort((a, b) => a[1] - b[1]);

export function end([, start, blocked, runnable]: Wait): number {
  return start + blocked + runnable;
}

/** The lane of the thread whose holds caused the most of a wait. */
export function holderOf(wait: Wait | null): number | null {
  const party = wait?.[6] ?? null;
  return party === null ? null : data.timeline.parties[party][2];
}

/** For each pixel of a lane, the share of its time in each state. */
function shares(lane: number, [from, until]: Range, width: number): Float32Array {
  const cells = new Float32Array(width * STATES.length);
  const exact = new Float32Array(width);
  const pixel = (until - from) / width;
  const each = (start: number, stop: number, visit: (x: number, part: number) => void): void => {
    const [left, right] = [
      Math.max((start - from) / pixel, 0),
      Math.min((stop - from) / pixel, width),
    ];
    for (let x = Math.floor(left); x < right; x++)
      visit(x, Math.min(right, x + 1) - Math.max(left, x));
  };
  const paint = (start: number, stop: number, state: number): void => {
    each(start, stop, (x, part) => {
      cells[x * STATES.length + state] += part;
      exact[x] += part;
    });
  };
  const { born, died, slices } = lanes[lane];
  for (const wait of waitsOf[lane]) {
    const [, start, blocked, runnable, kind] = wait;
    // The slices have the narrow ones already.
    if (slices !== null && blocked + runnable < pixel) continue;
    paint(start, start + blocked, kinds[kind].state);
    paint(start + blocked, end(wait), RUNNABLE);
  }
  if (slices === null) {
    each(
      born,
      died,
      (x, part) => (cells[x * STATES.length + RUNNING] = Math.max(part - exact[x], 0)),
    );
    return cells;
  }
  for (let at = Math.floor(from / slice); at * slice < until; at++) {
    STATES.forEach((_, state) => {
      const share = (parseInt(slices.charAt(at * STATES.length + state), 36) || 0) / FULL_SHARE;
      if (share === 0) return;
      each(at * slice, (at + 1) * slice, (x, part) => {
        cells[x * STATES.length + state] += share * part * Math.max(1 - exact[x], 0);
      });
    });
  }
  return cells;
}

export function draw(
  canvas: HTMLCanvasElement,
  shown: number[],
  range: Range,
  chosen: Wait | null,
): void {
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const labels = labelsOf(canvas);
  const [width, height] = [Math.max(canvas.clientWidth - labels, 1), AXIS + shown.length * ROW];
  canvas.width = (width + labels) * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const colour = (name: string): string => style.getPropertyValue(`--${name}`);
  const xOf = (ns: number): number => labels + ((ns - range[0]) / (range[1] - range[0])) * width;
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";

  const wanted = Math.max(width / 130, 2);
  const marks = ticks(...range, wanted);
  const decimals = Math.min(Math.max(9 - Math.floor(Math.log10(tickStep(...range, wanted))), 0), 9);
  pen.fillStyle = colour("quiet");
  for (const mark of marks) {
    pen.fillRect(xOf(mark), 4, 1, AXIS - 6);
    pen.fillText(`${(mark / 1e9).toFixed(decimals)} s`, xOf(mark) + 4, AXIS / 2);
  }
  shown.forEach((lane, row) => {
    const top = AXIS + row * ROW;
    const isHolder = lane === holderOf(chosen);
    pen.fillStyle = colour("mark");
    if (isHolder) pen.fillRect(0, top, labels + width, ROW);
    pen.fillStyle = colour("text");
    pen.fillText(tail(lanes[lane].name, Math.floor(labels / 6.7)), 0, top + ROW / 2, labels - 6);
    const cells = shares(lane, range, width);
    const filled = new Float32Array(width);
    STATES.forEach(([name], state) => {
      pen.fillStyle = colour(name);
      for (let x = 0; x < width; x++) {
        const tall = Math.min(cells[x * STATES.length + state] * (ROW - 3), ROW - 3 - filled[x]);
        if (tall > 0) pen.fillRect(labels + x, top + 1 + filled[x], 1, tall);
        filled[x] += tall;
      }
    });
    pen.fillStyle = colour("path");
    for (const [start, stop] of lanes[lane].path) {
      const [left, right] = [Math.max(xOf(start), labels), Math.min(xOf(stop), labels + width)];
      if (right > left) pen.fillRect(left, top + ROW - 6, Math.max(right - left, 1), 4);
    }
    if (chosen && (chosen[0] === lane || isHolder) && end(chosen) >= range[0]) {
      const left = Math.max(xOf(chosen[1]), labels);
      pen.strokeStyle = colour("text");
      pen.lineWidth = 2;
      pen.setLineDash(chosen[0] === lane ? [] : [4, 3]);
      pen.strokeRect(left, top, Math.min(Math.max(xOf(end(chosen)) - left, 2), width + 4), ROW - 1);
    }
  });
}

/** The wait of a lane that is nearest to a time. */
export function nearest(lane: number, ns: number): { wait: Wait; distance: number } | null {
  let best = null;
  for (const wait of waitsOf[lane]) {
    const distance = Math.max(wait[1] - ns, ns - end(wait), 0);
    if (best === null || distance < best.distance) best = { wait, distance };
  }
  return best;
}
