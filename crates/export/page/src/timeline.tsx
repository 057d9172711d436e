import type { JSX } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";

import { adjust, go, row, type Address, type Changes } from "./address";
import { NO_STACK, RUNNING, data, kinds, text, type Lane, type Wait } from "./data";
import { AXIS, ROW, draw, end, holderOf, labelsOf, nearest, waitsOf, type Range } from "./lanes";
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

/** A range as the address has it. */
function written(range: Range): string {
  return range.map(Math.round).join("-");
}

type Visit = (lane: number) => void;

function Party({
  role,
  number,
  visit,
}: {
  role: string;
  number: number;
  visit: Visit;
}): JSX.Element {
  const [who, stack, lane] = parties[number];
  return (
    <section aria-label={role}>
      <h3>{role}</h3>
      <p>
        {text(who)} {lane !== null && <button onClick={() => visit(lane)}>Go to its lane</button>}
      </p>
      {stack !== NO_STACK && <Stack id={stack} />}
    </section>
  );
}

function Detail({ wait, visit }: { wait: Wait; visit: Visit }): JSX.Element {
  const [lane, start, blocked, runnable, kind, waker, holder] = wait;
  const range = [start, end(wait)].map((ns) => ((data.start + ns) / 1e9).toFixed(6)).join(",");
  return (
    <article class="card" aria-label="The chosen wait" aria-live="polite">
      <h2>
        {duration(blocked + runnable)}: {kinds[kind].label}
      </h2>
      <p class="quiet">
        Asleep for {duration(blocked)}, then waiting {duration(runnable)} for a CPU. For its root
        cause:{" "}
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
        {holder !== null && <Party role="Holder" number={holder} visit={visit} />}
        <Party role="Waker" number={waker} visit={visit} />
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
      {longest.length > 0 && <h2>Longest waits</h2>}
      {longest.map((wait) => (
        <button onClick={() => show(wait)}>
          <b>{duration(wait[2] + wait[3])}</b> {lanes[wait[0]].name}: {kinds[wait[4]].label}{" "}
          <code>{kinds[wait[4]].own}</code>
        </button>
      ))}
    </section>
  );
}

function setRange(range: Range): void {
  adjust({ range: written(range) });
}

interface View {
  shown: number[];
  range: Range;
  chosen: Wait | null;
  /** Chooses the wait that is so many waits later, or so many threads further down. */
  step: (waits: number, rows: number) => void;
}

function Canvas({ shown, range, chosen, step }: View): JSX.Element {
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
  const labels = (): number => (canvas.current ? labelsOf(canvas.current) : 0);
  const pixel = (): number => length / ((canvas.current?.clientWidth ?? 0) - labels());
  const timeOf = (event: MouseEvent): number => range[0] + (event.offsetX - labels()) * pixel();
  const drag = (event: PointerEvent): void => {
    const from = grabbed.current;
    if (from && event.buttons && Math.abs(from.x - event.clientX) > SLACK)
      setRange(fit(from.range[0] + (from.x - event.clientX) * pixel(), length));
  };
  const click = (event: MouseEvent): void => {
    const line = Math.floor((event.offsetY - AXIS) / ROW);
    const wasDrag = Math.abs((grabbed.current?.x ?? event.clientX) - event.clientX) > SLACK;
    if (wasDrag || line < 0 || line >= shown.length) return;
    const found = nearest(shown[line], timeOf(event));
    go({ wait: found && found.distance <= SLACK * pixel() ? waits.indexOf(found.wait) : "none" });
  };
  const wheel = (event: WheelEvent): void => {
    if (!event.ctrlKey && !event.metaKey) return;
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
      role="img"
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

/** Where a link to a turn leads. Its `path` is the turn's lane, start and length. */
function atTurn(path: string[]): { lane?: number; range: Range; wait?: Wait } {
  const [lane, start, ns] = path.map(Number);
  if (!row(lanes, path.at(0)) || !(start >= 0 && ns > 0)) return { range: WHOLE };
  const own = waitsOf[lane].filter((it) => it[1] >= start && it[1] < start + ns);
  const wait = own.sort((a, b) => end(b) - b[1] - (end(a) - a[1])).at(0);
  return { lane, range: fit(start - ns, 3 * ns), wait };
}

function listed(withIdle: boolean, search: string): number[] {
  const wanted = search.trim().toLowerCase();
  const isListed = ({ name, command, idle }: Lane): boolean =>
    wanted === "" ? withIdle || !idle : `${name} ${command ?? ""}`.toLowerCase().includes(wanted);
  return [...lanes.keys()].filter((it) => isListed(lanes[it]));
}

export function Timeline({ path, settings }: Address): JSX.Element {
  const turn = useMemo(() => atTurn(path), [path.join()]);
  const [from, until] = (settings.get("range") ?? "").split("-").map(Number);
  const range = useMemo(
    () => (until > from ? fit(from, until - from) : turn.range),
    [from, until, turn],
  );
  const chosen = (settings.has("wait") ? row(waits, settings.get("wait")) : turn.wait) ?? null;
  const search = settings.get("search") ?? "";
  const withIdle = settings.has("idle") || lanes.every((lane) => lane.idle);
  const all = useMemo(() => listed(withIdle, search), [withIdle, search]);
  /** The lane to have in view. */
  const main = row([...lanes.keys()], settings.get("lane")) ?? chosen?.[0] ?? turn.lane;
  const page = Number(settings.get("page") ?? Math.floor(all.indexOf(main ?? -1) / PAGE)) || 0;
  const first = Math.max(Math.min(Math.floor(page), Math.ceil(all.length / PAGE) - 1), 0) * PAGE;
  const last = Math.min(first + PAGE, all.length);
  // A wait's own lane and its holder's are drawn on any page.
  const shown = useMemo(
    () =>
      [...new Set([...all.slice(first, last), main, chosen?.[0], holderOf(chosen)])].flatMap(
        (it) => it ?? [],
      ),
    [all, first, main, chosen],
  );

  const length = range[1] - range[0];
  const reveal = (wait: Wait, wanted?: Range): Changes => {
    const isOutside = wait[1] > range[1] || end(wait) < range[0];
    const around = isOutside ? fit(wait[1] - length / 2, length) : range;
    return { wait: waits.indexOf(wait), range: written(wanted ?? around), lane: null, page: null };
  };
  const step = (later: number, down: number): void => {
    const line = chosen ? all.indexOf(chosen[0]) + down : first;
    const rows =
      down < 0 ? all.slice(0, Math.max(line + 1, 0)).reverse() : all.slice(Math.max(line, 0));
    const lane = rows.find((it) => waitsOf[it].length > 0);
    const near = lane === undefined ? null : nearest(lane, chosen?.[1] ?? range[0]);
    const next = chosen && down === 0 ? waitsOf[chosen[0]].indexOf(chosen) + later : -1;
    const wait = chosen && next >= 0 ? waitsOf[chosen[0]].at(next) : near?.wait;
    if (wait) adjust(reveal(wait));
  };
  const show = (wait: Wait): void =>
    go(reveal(wait, fit(2 * wait[1] - end(wait), 3 * (end(wait) - wait[1]))));
  /** Chooses what another thread waited for longest in the time of the chosen wait. */
  const visit = (lane: number): void => {
    const [start, stop] = chosen ? [chosen[1], end(chosen)] : range;
    const overlap = (it: Wait): number => Math.min(end(it), stop) - Math.max(it[1], start);
    const wait = waitsOf[lane]
      .filter((it) => overlap(it) > 0)
      .sort((a, b) => overlap(b) - overlap(a))
      .at(0);
    go({ ...(wait && reveal(wait)), lane, page: null, search: null });
    document.querySelector("canvas")?.focus();
  };
  const zoom = (to: Range): void => go({ range: written(to) });
  return (
    <>
      <div class="controls">
        <button onClick={() => zoom(zoomed(range, 0.5, chosen?.[1]))}>Zoom in</button>
        <button onClick={() => zoom(zoomed(range, 2))}>Zoom out</button>
        <button onClick={() => zoom(WHOLE)}>All</button>
        <output aria-label="Range">{duration(length)}</output>
        <input
          type="search"
          aria-label="Search"
          placeholder="Search threads"
          value={search}
          onInput={(event) => adjust({ search: event.currentTarget.value, page: null })}
        />
        <Check label="Idle threads" on={withIdle} set={(idle) => go({ idle, page: null })} />
        <Legend from={RUNNING} />
      </div>
      <Notes
        lines={[
          all.length === 0 ? "No thread matches." : null,
          HAS_PATH ? PATH_NOTE : null,
          ...merged,
        ]}
      />
      <Canvas {...{ shown, range, chosen, step }} />
      <div class="controls quiet">
        {all.length > PAGE && (
          <>
            <button disabled={first === 0} onClick={() => go({ page: first / PAGE - 1 })}>
              Previous
            </button>
            <button disabled={last === all.length} onClick={() => go({ page: first / PAGE + 1 })}>
              Next
            </button>
            Threads {count(first + 1)} to {count(last)} of {count(all.length)}, busiest first.{" "}
          </>
        )}
        Ctrl and the wheel, or + and −, zoom. Drag to pan. Click or use the arrow keys to choose a
        wait: its holder's lane is then marked.
      </div>
      {chosen && <Detail wait={chosen} visit={visit} />}
      <Longest show={show} />
    </>
  );
}
