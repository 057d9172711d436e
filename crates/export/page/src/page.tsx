// The page's frame. The part of the address after # says which view is open.

import { render, type JSX } from "preact";
import { useEffect, useState } from "preact/hooks";

import { data } from "./data";
import { Findings } from "./findings";
import { Flame } from "./flame";
import { Chains } from "./graph";
import { Locks } from "./locks";
import { Check, Notes } from "./parts";
import { Timeline } from "./timeline";
import { Turns } from "./turns";
import { counted } from "./units";

const VIEWS: [string, string, (props: { path: string[] }) => JSX.Element][] = [
  ["findings", "Findings", Findings],
  ["turns", "Turns", Turns],
  ["locks", "Locks", Locks],
  ["flame", "Flame graph", Flame],
  ["timeline", "Timeline", Timeline],
  ["chains", "Who waits for whom", Chains],
];

function Page(): JSX.Element {
  const [hash, setHash] = useState(location.hash);
  const [isDark, setDark] = useState(matchMedia("(prefers-color-scheme: dark)").matches);
  useEffect(() => addEventListener("hashchange", () => setHash(location.hash)), []);
  useEffect(() => {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    dispatchEvent(new Event("theme"));
  }, [isDark]);
  const [name, ...path] = hash.slice(1).split("/");
  const [open, , View] = VIEWS.find(([it]) => it === name) ?? VIEWS[0];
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
        <Notes lines={data.caveats} />
        <View path={path} />
        {leftOut > 0 && <p class="quiet">{counted(leftOut, "rare stack")} left out, for size.</p>}
      </main>
    </>
  );
}

render(<Page />, document.getElementById("page") ?? document.body);
