// The page's frame.

import { render, type JSX } from "preact";

import { useAddress, type Address } from "./address";
import { data } from "./data";
import { Findings } from "./findings";
import { Flame } from "./flame";
import { Chains } from "./graph";
import { Locks } from "./locks";
import { Check } from "./parts";
import { useDark } from "./theme";
import { Timeline } from "./timeline";
import { Turns } from "./turns";
import { counted } from "./units";

const VIEWS: [string, string, (props: Address) => JSX.Element][] = [
  ["findings", "Findings", Findings],
  ["turns", "Requests", Turns],
  ["locks", "Locks", Locks],
  ["flame", "Flame graph", Flame],
  ["timeline", "Timeline", Timeline],
  ["chains", "Who waits for whom", Chains],
];

function Page(): JSX.Element {
  const address = useAddress();
  const [isDark, setDark] = useDark();
  const [open, , View] = VIEWS.find(([it]) => it === address.view) ?? VIEWS[0];
  const when = data.unixMs === null ? null : new Date(data.unixMs).toUTCString();
  const leftOut = data.names.leftOut;
  return (
    <>
      <header>
        <h1>{data.headline}</h1>
        <p class="quiet">
          {[data.machine, when, "a report by holdup"].filter(Boolean).join(" · ")}
        </p>
        <nav>
          {VIEWS.map(([it, title]) => (
            <a href={`#${it}`} aria-current={it === open && "page"}>
              {title}
            </a>
          ))}
          <Check label="Dark" on={isDark} set={setDark} />
        </nav>
      </header>
      <main>
        {data.narrowing && (
          <p class="caveat">
            This page has only a part of the recording: <code>{data.narrowing}</code>
          </p>
        )}
        {data.caveats.length > 0 && (
          <details class="caveat" key={open} open={View === Findings}>
            <summary>{counted(data.caveats.length, "warning")} about this recording</summary>
            {data.caveats.map((line) => (
              <p>{line}</p>
            ))}
          </details>
        )}
        <View {...address} />
        {leftOut > 0 && <p class="quiet">{counted(leftOut, "rare stack")} left out, for size.</p>}
      </main>
    </>
  );
}

render(<Page />, document.getElementById("page") ?? document.body);
