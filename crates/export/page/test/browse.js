// browse.js SCENARIO PAGE [firefox]: uses a page as a reader would, and fails on any error or request.
// PAGE is a file, or the address of `holdup serve`.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import axe from "axe-core";
import { chromium, firefox } from "playwright-core";

const VIEWS = ["Findings", "Requests", "Locks", "Flame graph", "Timeline", "Who waits for whom"];

const [scenario, file, program = "chromium"] = process.argv.slice(2);
const isServed = file.startsWith("http:");
const url = isServed ? file : pathToFileURL(file).href;
const executablePath = execSync(`command -v ${program}`, { encoding: "utf8" }).trim();
const browser = await (program === "firefox"
  ? firefox.launch({ executablePath, channel: "moz-firefox" })
  : chromium.launch({ executablePath, args: ["--disable-background-networking"] }));
const isPhone = scenario.startsWith("phone");
const page = await browser.newPage({
  viewport: isPhone ? { width: 400, height: 800 } : { width: 1280, height: 900 },
  hasTouch: isPhone,
});
// Playwright can send Firefox no touches.
const touch = program === "firefox" ? "click" : "tap";
const trouble = [];
page.setDefaultTimeout(20_000);
// The page of a service that has stopped comes with the status 503.
page.on("console", (it) => (isServed && it.text().includes("503")) || trouble.push(it.text()));
page.on("pageerror", (error) => trouble.push(error.stack));
page.on("dialog", (dialog) => trouble.push(dialog.message()));
page.on("request", (request) => request.url().startsWith(url) || trouble.push(request.url()));

const open = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
const shows = (where, text) => where.getByText(text).filter({ visible: true }).first().waitFor();
const region = (name) => page.getByRole("region", { name, exact: true });
const colour = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

/** Waits until the top of something is in the window. */
async function inView(locator) {
  const isThere = (it) => {
    const { top, left } = it.getBoundingClientRect();
    return top >= 0 && top < innerHeight - 20 && left >= 0 && left < innerWidth;
  };
  await page.waitForFunction(isThere, await locator.first().elementHandle());
}

const search = () => page.getByRole("searchbox");

/** No view breaks a rule of WCAG 2.1 AA, is wider than the window, or has labels on top of others. */
async function inspect() {
  await page.evaluate(axe.source);
  for (const view of VIEWS) {
    await open(view);
    await page.locator("nav [aria-current=page]").getByText(view).waitFor();
    const faults = await page.evaluate(async () => {
      const runOnly = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"];
      const { violations } = await globalThis.axe.run({ runOnly, preload: false });
      const texts = [...document.querySelectorAll("svg text")].filter((it) => it.textContent);
      const boxes = texts.map((it) => it.getBoundingClientRect());
      const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
      const isBad = (box) => box.height < 10 || boxes.some((it) => it !== box && meet(it, box));
      return [
        ...violations.map((it) => `${it.id}: ${it.nodes[0].html}`),
        ...texts.filter((_, at) => isBad(boxes[at])).map((it) => `illegible: ${it.textContent}`),
        ...(document.documentElement.scrollWidth > innerWidth ? ["too wide"] : []),
      ];
    });
    assert.deepEqual(faults, [], view);
  }
}

function fits() {
  return page.waitForFunction(() => {
    const it = document.querySelector(".frame");
    return it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight;
  });
}

/** Has the test that runs this do something to the service, and waits until it has. */
async function ask(deed) {
  console.log(deed);
  const lines = createInterface({ input: process.stdin });
  await lines[Symbol.asyncIterator]().next();
  lines.close();
}

const scenarios = {
  /** For the bundled ledger, whose rebuild_index sleeps under ledger_lock. */
  async ledger() {
    await shows(page.locator("h2"), "Mutex ledger_lock cost");
    await page.getByRole("link", { name: "mutex ledger_lock" }).click();
    await region("Holders").getByText("rebuild_index").first().click();
    await page.waitForFunction(() => location.hash.includes("open="));
    await page.reload();
    await shows(region("Holders").locator(".stack"), "pthread_mutex_unlock");
    await shows(region("Waiters"), "post_entry");

    await open("Flame graph");
    await page.getByRole("searchbox").fill(" POST_ent");
    await shows(page.getByRole("status"), /Matches: .*s, [5-9]\d%/);
    assert.equal(await page.locator(".flame .match").count(), 1);
    const idle = page.getByRole("button", { name: "[condition]" });
    assert.equal(await idle.count(), 0);
    const box = page.getByRole("button", { name: /^write_audit/ });
    await box.press("Enter");
    await page.waitForFunction(() => document.activeElement.style.width === "100%");
    await page.keyboard.press("ArrowDown");
    await page.waitForFunction(() => !document.activeElement.ariaLabel.startsWith("write_audit"));
    await page.waitForFunction(() => location.hash.includes("zoom="));
    await page.reload();
    assert.equal(await search().inputValue(), " POST_ent");
    assert.equal(await box.evaluate((it) => it.style.width), "100%");
    assert.match(await box.getAttribute("title"), /^write_audit\n.*s, .*%$/);
    await page.evaluate(() => history.back());
    await page.getByRole("button", { name: /^post_entry/ }).waitFor();
    await page.getByLabel("Idle waits").check();
    await idle.first().waitFor();

    await open("Timeline");
    const range = page.getByLabel("Range");
    const whole = await range.textContent();
    await page.getByRole("button", { name: "Zoom in" }).click();
    await range.filter({ hasNotText: whole }).waitFor();
    await region("Longest waits").getByRole("link", { name: "post_entry" }).first().click();
    await shows(region("Holder"), "rebuild_index");
    const before = await page.getByLabel("The chosen wait").textContent();
    await page.reload();
    assert.equal(await page.getByLabel("The chosen wait").textContent(), before);
    await region("Holder").getByRole("button", { name: "Go to its lane" }).click();
    await shows(region("Waiter"), "rebuild_index");
    await page.evaluate(() => history.back());
    await shows(region("Waiter"), "post_entry");
    const isTrapped = (ctrlKey) =>
      page.locator("canvas").evaluate((it, ctrlKey) => {
        const event = new WheelEvent("wheel", { deltaY: 100, cancelable: true, ctrlKey });
        return !it.dispatchEvent(event);
      }, ctrlKey);
    assert.deepEqual([await isTrapped(false), await isTrapped(true)], [false, true]);
    await search().fill("no such thread");
    await shows(page.locator("main"), "No thread matches");
    await search().fill("");
    await page.locator("canvas").press("ArrowRight");
    await page.getByLabel("The chosen wait").filter({ hasNotText: before }).waitFor();
    await page.locator("canvas").press("Escape");
    // The first lanes are the holder's and its six waiters', who wait most of the time.
    for (let x = 700; x < 800; x += 7) {
      await page.locator("canvas").click({ position: { x, y: 22 + 3 * 20 + 10 } });
      if (await region("Waiter").getByText("post_entry").count()) break;
    }
    await shows(region("Waiter"), "post_entry");
    await shows(region("Waker"), "pthread_mutex_unlock");

    await open("Who waits for whom");
    await shows(page.locator("svg"), "blocked on ledger_lock");
    await shows(page.locator("svg"), "6 threads of ledger");
    const light = await colour();
    await page.getByLabel("Dark").press("Space");
    await page.locator("[data-theme=dark]").waitFor();
    assert.notEqual(await colour(), light);
    await page.reload();
    await page.locator("[data-theme=dark]").waitFor();
    await inspect();
    await page.evaluate(() => (location.hash = "#locks/99"));
    await shows(page.locator("main"), "There is no such lock");
  },

  /** For the same ledger, narrowed in time. */
  async phone() {
    await shows(page.locator(".caveat"), "--time");
    await inspect();
    const width = () => page.locator("svg").evaluate((it) => it.getBoundingClientRect().width);
    const usual = await width();
    await page.getByRole("button", { name: "Zoom in" })[touch]();
    await page.waitForFunction(
      (it) => document.querySelector("svg").getBoundingClientRect().width > it,
      usual,
    );
    await page.getByRole("button", { name: "Fit" })[touch]();
    await fits();

    await page.evaluate(() => {
      const { fillText } = CanvasRenderingContext2D.prototype;
      globalThis.written = new Set();
      CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
        globalThis.written.add(text);
        fillText.call(this, text, ...rest);
      };
      const start = JSON.parse(document.getElementById("data").textContent).start / 1000;
      location.hash = `#timeline?range=${start + 120_000}-${start + 185_000}`;
    });
    await page.waitForFunction(() => [...globalThis.written].some((it) => /^0\.1\d s$/.test(it)));
    await region("Longest waits").getByRole("link", { name: "post_entry" }).first()[touch]();
    await inView(page.locator("canvas"));
    await inView(page.locator(".status").getByText("Held by ledger"));
    await region("Holder").getByRole("button", { name: "Go to its lane" })[touch]();
    await shows(region("Waiter"), "rebuild_index");
    const place = page.url();
    await page.locator("canvas")[touch]({ position: { x: 250, y: 22 + 3 * 20 + 10 } });
    await page.waitForFunction((it) => location.href !== it, place);
  },

  /** For two threads that have taken first_lock and second_lock in opposite orders. */
  async deadlock() {
    const picture = page.getByRole("img", { name: "Deadlock" });
    await shows(picture, "first_lock");
    const labels = await picture.locator("text").allTextContents();
    const times = (text) => labels.filter((it) => it === text).length;
    assert.deepEqual(["waits for", "held by", "second_lock", "cross"].map(times), [2, 2, 1, 2]);
    const [, holder] = (await page.locator("dl").textContent()).match(
      /first_lock, held by (.*?\))/,
    );
    await page.getByRole("link", { name: "first_lock" }).click();
    await shows(region("Holders"), `${holder} still held it at the end, and waits for second_lock`);
    await open("Timeline");
    await region("Longest waits").getByRole("link", { name: "for first_lock" }).first().click();
    await shows(region("Holder"), holder);
    await inspect();
  },

  /** For eleven threads that each wait for the next. */
  async ring() {
    const labels = await page
      .getByRole("img", { name: "Deadlock" })
      .locator("text")
      .allTextContents();
    const times = (text) => labels.filter((it) => it === text).length;
    assert.deepEqual(["waits for", "held by"].map(times), [11, 11]);
    assert.equal(await page.locator(".graph g:not(.words)").count(), 22);
    await page.getByRole("button", { name: "Fit" }).click();
    await fits();
    await page.waitForFunction(() => location.hash.includes("zoom"));
    await page.reload();
    await fits();
  },

  /** For a chain through three locks to the disk. */
  async phoneChains() {
    await open("Who waits for whom");
    await inView(page.locator("svg").getByText("the disk"));
    const chain = page.locator(".chain").last();
    await chain.locator("summary").first()[touch]();
    await page.waitForFunction(() => location.hash.includes("open="));
    await page.reload();
    await inView(chain.locator(".site"));
  },

  /** For the README's service, in which PostgreSQL reads a whole table for some requests. */
  async phoneStore() {
    await page.getByRole("link", { name: "GET /orders/*" }).first()[touch]();
    await page.getByLabel("Slowest requests").getByRole("link").first()[touch]();
    await inView(region("Waterfall"));
    const rows = (await region("Waterfall").locator(".fall").allTextContents()).join("\n");
    assert.match(
      rows,
      /nginx[^]*calling gunicorn[^]*calling postgres[^]*select total[^]*running in /i,
    );
    assert.doesNotMatch(rows, /in \d+ calls/);
    await page.getByRole("link", { name: "On the timeline" })[touch]();
    await inView(page.getByText("Outlined in red: GET /orders/*"));
    await inView(page.locator("canvas"));
    await inspect();
  },

  /** For a command whose first step has waited for a file lock. */
  async command() {
    await open("Critical path");
    await shows(page.locator("h2"), "1.01 s (45%): file_locks posix try");
    assert.doesNotMatch(await page.locator("main").textContent(), /`/);
  },

  /** Makes the README's picture, in the folder that it runs in. */
  async picture() {
    await page.setViewportSize({ width: 1100, height: 900 });
    await page.getByRole("link", { name: "GET /orders/*" }).first().click();
    await page.getByLabel("Slowest requests").getByRole("link").first().click();
    await page.getByLabel("The chosen request").screenshot({ path: "page.png" });
  },

  /** For `serve`, of the bundled ledger. */
  async served() {
    await open("Timeline");
    await region("Longest waits").getByRole("link", { name: "post_entry" }).first().click();
    const command = () => page.getByLabel("The chosen wait").locator("p code").textContent();
    const [before, place] = [await command(), page.url()];
    await page.reload();
    assert.equal(await command(), before);
    const download = await page.getByRole("link", { name: "download" }).evaluate((it) => it.href);
    await ask(`curl -sf --noproxy '*' -o holdup.trace '${download}' && ${before}`);

    await ask("stop");
    await shows(page.getByRole("alert"), "The service has stopped");
    assert.equal(await command(), before);
    await ask("start");
    await shows(page.getByRole("alert"), "That wait has gone");
    assert.equal(page.url(), place);
    await page.getByRole("link", { name: "before it stopped" }).click();
    await shows(page.getByRole("alert"), "before the service stopped");
    assert.equal(await command(), before);
  },

  /** For the bundled service, in which some requests sleep for 60 ms in renew_token. */
  async service() {
    await shows(page.locator("h2"), "Requests sleep in renew_token");
    await shows(page.locator("dd"), "99% within");
    await page.getByRole("link", { name: "requests: median" }).click();
    await shows(region("Tail"), "asleep in renew_token");
    await page.getByLabel("Slowest requests").getByRole("link").first().click();
    await shows(region("Waterfall"), "asleep in renew_token");
    await page.getByRole("link", { name: "On the timeline" }).click();
    await shows(region("Waiter"), "renew_token");
    assert.match(await page.getByLabel("Range").textContent(), /^[1-4]\d\d ms$/);
  },

  async odd() {
    for (const view of ["Findings", "Locks", "Flame graph", "Timeline", "Who waits for whom"]) {
      await open(view);
      await shows(page.locator("main"), "<img src=x");
      assert.equal(await page.locator("img").count(), 0);
    }
    await inspect();
  },

  /** Prints the milliseconds until the findings show, and then the most that any view takes. */
  async timed(started) {
    await page.locator("h1").waitFor();
    const times = [performance.now() - started];
    for (const [view, part] of [
      ["Flame graph", ".flame"],
      ["Timeline", "canvas"],
      ["Who waits for whom", ".chain"],
    ]) {
      const start = performance.now();
      await open(view);
      await page.locator(part).first().waitFor();
      times.push(performance.now() - start);
    }
    await open("Timeline");
    await shows(page.locator("main"), "longest waits are exact");
    console.log(
      `${times[0].toFixed(0)} ms to open, ${Math.max(...times.slice(1)).toFixed(0)} ms to switch`,
    );
  },
};

try {
  const started = performance.now();
  await page.goto(url);
  await scenarios[scenario](started);
} catch (error) {
  console.error(`${program} is at ${page.url()}, and shows:`);
  console.error(await page.locator("body").innerText().catch(String));
  throw error;
} finally {
  await browser.close();
  assert.deepEqual(trouble, []);
}
