import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";

import { NO_STACK, RUNNING, data, kinds, text, type Wait } from "./data";
import { AXIS, LABELS, ROW, draw, end, nearest, waitsOf, type Range } from "./lanes";
import { Check, Legend, Notes, Stack } from "./parts";
import { count, duration } from "./units";

const { lanes, waits, parties, merged } = data.timeline;
const WHOLE: Range = [0, Math.max(data.duration, 1)];
const HAS_PATH = lanes.some((lane) => lane.path.length > 0);
const PATH_NOTE =
  "The red line is the critical path: the work that the command's end had to wait for.";
const PAGE = 20;
const LONGEST_SHOWN = 8;
const LEAST_RANGE = 1000;
/** In pixels: how far a click may miss a wait, and may move without being a drag. */
const SLACK = 4;

function fit(from: number, length: number): Range {
  const kept = Math.min(Math.max(length, LEAST_RANGE), WHOLE[1]);
  const start = Math.min(Math.max(from, 0), WHOLE[1] - kept);
  return [start, start + kept];
}

function zoomed([from, until]: Range, factor: number, around = (from + until) / 2): Range {
  return fit(around - (around - from) * factor, (until - from) * factor);
}

function Party({ role, number }: { role: string; number: number }): JSX.Element {
  const [who, stack] = parties[number];
  return (
    <section aria-label={role}>
      <h3>{role}</h3>
      <p>{text(who)}</p>
      {stack !== NO_STACK && <Stack id={stack} />}
    </section>
  );
}

function Detail({ wait }: { wait: Wait }): JSX.Element {
  const [lane, start, blocked, runnable, kind, waker, holder] = wait;
  const range = [start, end(wait)].map((ns) => ((data.start + ns) / 1e9).toFixed(6)).join(",");
  return (
    <article class="card" aria-label="The chosen wait" aria-live="polite">
      <h2>
        {duration(blocked + runnable)}: {kinds[kind].label}
      </h2>
      <p class="quiet">
        Blocked for {duration(blocked)}, then runnable for {duration(runnable)}. For its root cause:{" "}
        <code>
          holdup why --tid {lanes[lane].tid} --time {range}
        </code>
      </p>
      <div class="sides">
        <section aria-label="Waiter">
          <h3>Waiter</h3>
          <p>{lanes[lane].name}</p>
          {lanes[lane].command !== null && <p class="quiet">{lanes[lane].command}</p>}
          <Stack id={kinds[kind].stack} own={kinds[kind].own} />
        </section>
        {holder !== null && <Party role="Holder" number={holder} />}
        <Party role="Waker" number={waker} />
      </div>
    </article>
  );
}

function Longest({ show }: { show: (wait: Wait) => void }): JSX.Element {
  const longest = useMemo(
    () => waits.filter((it) => !kinds[it[4]].idle).slice(0, LONGEST_SHOWN),
    [],
  );
  return (
    <section class="longest" aria-label="Longest waits">
      {longest.length > 0 && <h3>Longest waits</h3>}
      {longest.map((wait) => (
        <button onClick={() => show(wait)}>
          <b>{duration(wait[2] + wait[3])}</b> {lanes[wait[0]].name}: {kinds[wait[4]].label}{" "}
          <code>{kinds[wait[4]].own}</code>
        </button>
      ))}
    </section>
  );
}

interface View {
  shown: number[];
  range: Range;
  chosen: Wait | null;
  setRange: (range: Range) => void;
  choose: (wait: Wait | null) => void;
  /** Chooses the wait that is so many waits later, or so many threads further down. */
  step: (waits: number, rows: number) => void;
}

function Canvas({ shown, range, chosen, setRange, choose, step }: View): JSX.Element {
  const canvas = useRef<HTMLCanvasElement>(null);
  const grabbed = useRef<{ x: number; range: Range } | null>(null);
  useEffect(() => {
    const paint = (): void => {
      if (canvas.current) draw(canvas.current, shown, range, chosen);
    };
    paint();
    const listening = new AbortController();
    addEventListener("resize", paint, listening);
    addEventListener("theme", paint, listening);
    return (): void => listening.abort();
  }, [shown, range, chosen]);

  const length = range[1] - range[0];
  const pixel = (): number => length / ((canvas.current?.clientWidth ?? 0) - LABELS);
  const timeOf = (event: MouseEvent): number => range[0] + (event.offsetX - LABELS) * pixel();
  const drag = (event: PointerEvent): void => {
    const from = grabbed.current;
    if (from && event.buttons)
      setRange(fit(from.range[0] + (from.x - event.clientX) * pixel(), length));
  };
  const click = (event: MouseEvent): void => {
    const row = Math.floor((event.offsetY - AXIS) / ROW);
    const wasDrag = Math.abs((grabbed.current?.x ?? event.clientX) - event.clientX) > SLACK;
    if (wasDrag || row < 0 || row >= shown.length) return;
    const found = nearest(shown[row], timeOf(event));
    choose(found && found.distance <= SLACK * pixel() ? found.wait : null);
  };
  const wheel = (event: WheelEvent): void => {
    event.preventDefault();
    setRange(zoomed(range, 2 ** (event.deltaY / 200), timeOf(event)));
  };
  const keys: Partial<Record<string, () => void>> = {
    "+": () => setRange(zoomed(range, 0.5, chosen?.[1])),
    "=": () => setRange(zoomed(range, 0.5, chosen?.[1])),
    "-": () => setRange(zoomed(range, 2)),
    Escape: () => setRange(WHOLE),
    ArrowLeft: () => step(-1, 0),
    ArrowRight: () => step(1, 0),
    ArrowUp: () => step(0, -1),
    ArrowDown: () => step(0, 1),
  };
  const press = (event: KeyboardEvent): void => {
    const act = event.ctrlKey || event.metaKey || event.altKey ? undefined : keys[event.key];
    if (act) event.preventDefault();
    act?.();
  };
  return (
    <canvas
      ref={canvas}
      tabIndex={0}
      aria-label="Threads over time. The arrow keys choose a wait, and plus and minus zoom."
      style={{ height: `${AXIS + shown.length * ROW}px` }}
      onPointerDown={(event) => (grabbed.current = { x: event.clientX, range })}
      onPointerMove={drag}
      onClick={click}
      onWheel={wheel}
      onKeyDown={press}
    />
  );
}

/** `path` is a turn to open at: its lane, its start and its length. */
export function Timeline({ path }: { path: string[] }): JSX.Element {
  const [range, setRange] = useState(WHOLE);
  const [chosen, choose] = useState<Wait | null>(null);
  const [withIdle, setIdle] = useState(lanes.every((lane) => lane.idle));
  const [page, turnTo] = useState(0);
  const all = useMemo(
    () => [...lanes.keys()].filter((it) => withIdle || !lanes[it].idle),
    [withIdle],
  );
  const first = Math.max(Math.min(page, Math.ceil(all.length / PAGE) - 1), 0) * PAGE;
  const shown = useMemo(() => all.slice(first, first + PAGE), [all, first]);

  const length = range[1] - range[0];
  const turnToLane = (lane: number): void => {
    const isHidden = !all.includes(lane);
    if (isHidden) setIdle(true);
    turnTo(Math.floor((isHidden ? lane : all.indexOf(lane)) / PAGE));
  };
  useEffect(() => {
    const [lane, start, ns] = path.map(Number);
    if (!lanes.at(lane) || !(start >= 0 && ns > 0)) return;
    turnToLane(lane);
    setRange(fit(start - ns, 3 * ns));
    const own = waitsOf[lane].filter((it) => it[1] >= start && it[1] < start + ns);
    choose(own.sort((a, b) => end(b) - b[1] - (end(a) - a[1])).at(0) ?? null);
  }, [path.join()]);
  const reveal = (wait: Wait): void => {
    turnToLane(wait[0]);
    choose(wait);
    if (wait[1] > range[1] || end(wait) < range[0]) setRange(fit(wait[1] - length / 2, length));
  };
  const step = (later: number, down: number): void => {
    const row = chosen ? all.indexOf(chosen[0]) + down : first;
    const rows =
      down < 0 ? all.slice(0, Math.max(row + 1, 0)).reverse() : all.slice(Math.max(row, 0));
    const lane = rows.find((it) => waitsOf[it].length > 0);
    const near = lane === undefined ? null : nearest(lane, chosen?.[1] ?? range[0]);
    const next = chosen && down === 0 ? waitsOf[chosen[0]].indexOf(chosen) + later : -1;
    const wait = chosen && next >= 0 ? waitsOf[chosen[0]].at(next) : near?.wait;
    if (wait) reveal(wait);
  };
  const show = (wait: Wait): void => {
    reveal(wait);
    setRange(fit(2 * wait[1] - end(wait), 3 * (end(wait) - wait[1])));
  };
  return (
    <>
      <div class="controls">
        <button onClick={() => setRange(zoomed(range, 0.5, chosen?.[1]))}>Zoom in</button>
        <button onClick={() => setRange(zoomed(range, 2))}>Zoom out</button>
        <button onClick={() => setRange(WHOLE)}>All</button>
        <output aria-label="Range">{duration(length)}</output>
        <Check label="Idle threads" on={withIdle} set={setIdle} />
        <Legend from={RUNNING} />
      </div>
      <Notes lines={HAS_PATH ? [PATH_NOTE, ...merged] : merged} />
      <Canvas {...{ shown, range, chosen, setRange, choose, step }} />
      <div class="controls quiet">
        {all.length > PAGE && (
          <>
            <button disabled={first === 0} onClick={() => turnTo(first / PAGE - 1)}>
              Previous
            </button>
            <button disabled={first + PAGE >= all.length} onClick={() => turnTo(first / PAGE + 1)}>
              Next
            </button>
            Threads {count(first + 1)} to {count(first + shown.length)} of {count(all.length)},
            busiest first.{" "}
          </>
        )}
        Scroll or + and − to zoom, drag to pan, click or use the arrow keys to choose a wait.
      </div>
      {chosen && <Detail wait={chosen} />}
      <Longest show={show} />
    </>
  );
}
