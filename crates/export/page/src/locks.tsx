import type { JSX } from "preact";
import { useEffect, useRef } from "preact/hooks";

import { row, type Address } from "./address";
import { data, type Lock, type Times } from "./data";
import { Notes, Share, Site } from "./parts";
import { count, counted, duration } from "./units";

const HEADINGS = ["waits", "total", "average", "median", "p99", "longest", "instances"];

function figures({ waits, total, estimated, median, p99, longest }: Times): string[] {
  const average = estimated || waits === 0 ? null : total / waits;
  return [
    (estimated ? "≥" : "") + count(waits),
    (estimated ? "~" : "") + duration(total),
    ...[average, median, p99, longest].map(duration),
  ];
}

function Table({ type, chosen }: { type: string; chosen: number }): JSX.Element {
  const line = (lock: Lock, number: number): JSX.Element => (
    <tr aria-current={number === chosen}>
      <th scope="row">
        <a href={`#locks/${number}`}>{lock.name}</a>
      </th>
      {figures(lock.times).map((figure) => (
        <td>{figure}</td>
      ))}
      <td>{lock.instances === null ? "by site" : count(lock.instances)}</td>
    </tr>
  );
  return (
    <table>
      <thead>
        <tr>
          {[type, ...HEADINGS].map((heading) => (
            <th scope="col">{heading}</th>
          ))}
        </tr>
      </thead>
      <tbody>{data.locks.shown.map((lock, at) => lock.type === type && line(lock, at))}</tbody>
    </table>
  );
}

function Histogram({ buckets }: { buckets: Lock["histogram"] }): JSX.Element {
  const most = Math.max(...buckets.map(([, , waits]) => waits));
  return (
    <ol class="histogram" aria-label="Waits by their length" tabIndex={0}>
      {buckets.map(([from, until, waits]) => (
        <li title={`${counted(waits, "wait")} of ${duration(from)} to ${duration(until)}`}>
          <span>{waits > 0 && count(waits)}</span>
          <i class="lock" style={{ height: `${Math.ceil((70 * waits) / most)}px` }} />
          <small>{duration(from)}</small>
        </li>
      ))}
    </ol>
  );
}

function Detail({ lock, opened }: { lock: Lock; opened?: string }): JSX.Element {
  const total = lock.times.total;
  return (
    <>
      <h2>{lock.title}</h2>
      <p class="quiet">
        {figures(lock.times)
          .map((figure, at) => `${HEADINGS[at]} ${figure}`)
          .join(" · ")}
      </p>
      <p class="quiet">{lock.holds}</p>
      {lock.processes.map((it) => (
        <p>{it}</p>
      ))}
      <Histogram buckets={lock.histogram} />
      <div class="sides">
        <section aria-label="Waiters">
          <h3>Waiters</h3>
          {lock.waiters.map(({ place, times }, rank) => (
            <Site place={place} open={opened === `waiter${rank}`}>
              <Share part={times.total} whole={total} /> {figures(times)[1]} in {figures(times)[0]}{" "}
              {times.waits === 1 ? "wait" : "waits"}
            </Site>
          ))}
        </section>
        <section aria-label="Holders">
          <h3>Holders</h3>
          {lock.holders.map(({ place, caused, doing }, rank) => (
            <Site place={place} open={opened === `holder${rank}`}>
              <Share part={caused} whole={total} /> caused {duration(caused)}
              {doing && `, ${doing}`}
            </Site>
          ))}
          {lock.lastHolders.map(({ thread, place, doing }) =>
            place ? (
              <Site place={place}>
                {thread} still held it at the end, and {doing}
              </Site>
            ) : (
              <div class="site">{thread} still held it at the end</div>
            ),
          )}
          {lock.unassigned.map(([label, meaning, ns]) => (
            <div class="site">
              {label}
              <div class="note">
                <Share part={ns} whole={total} /> {duration(ns)}: {meaning}
              </div>
            </div>
          ))}
        </section>
      </div>
      {lock.moreSites > 0 && (
        <p class="quiet">{counted(lock.moreSites, "smaller site")} not shown.</p>
      )}
    </>
  );
}

/** `path` is a lock's number, and which of its sites to open. */
export function Locks({ path }: Address): JSX.Element {
  const { shown, leftOut } = data.locks;
  const chosen = Number(path.at(0) ?? 0);
  const lock = row(shown, path.at(0) ?? "0");
  const detail = useRef<HTMLElement>(null);
  useEffect(() => {
    if (path.length > 0) detail.current?.focus();
  }, [path.join()]);
  if (shown.length === 0) return <p class="card">No contended lock shows in this recording.</p>;
  return (
    <>
      <article class="card" tabIndex={-1} ref={detail}>
        {lock ? (
          <Detail key={chosen} lock={lock} opened={path.at(1)} />
        ) : (
          <p>There is no such lock on this page. Choose one below.</p>
        )}
      </article>
      {[...new Set(shown.map((it) => it.type))].map((type) => (
        <Table type={type} chosen={chosen} />
      ))}
      <Notes
        lines={[
          shown.some((it) => it.times.estimated)
            ? "~ includes spinning, which is estimated from CPU samples."
            : null,
          leftOut > 0 ? `${counted(leftOut, "smaller lock")} not shown.` : null,
        ]}
      />
    </>
  );
}
