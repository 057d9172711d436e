// browse.js SCENARIO PAGE: uses a page in Chromium as a reader would, and fails on any error or request.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { pathToFileURL } from "node:url";

import { chromium } from "playwright-core";

const [scenario, file] = process.argv.slice(2);
const url = pathToFileURL(file).href;
const browser = await chromium.launch({
  executablePath: execSync("command -v chromium", { encoding: "utf8" }).trim(),
  args: ["--disable-background-networking"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
const trouble = [];
page.setDefaultTimeout(20_000);
page.on("console", (message) => trouble.push(message.text()));
page.on("pageerror", (error) => trouble.push(error.stack));
page.on("dialog", (dialog) => trouble.push(dialog.message()));
page.on("request", (request) => request.url() === url || trouble.push(request.url()));

const open = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
const shows = (where, text) => where.getByText(text).filter({ visible: true }).first().waitFor();
const region = (name) => page.getByRole("region", { name, exact: true });
const colour = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);

const scenarios = {
  /** For the bundled ledger, whose rebuild_index sleeps under ledger_lock. */
  async ledger() {
    await shows(page.locator("h2"), "Mutex ledger_lock cost");
    await page.getByRole("link", { name: "rebuild_index" }).click();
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
    await page.getByLabel("Idle waits").check();
    await idle.first().waitFor();

    await open("Timeline");
    const range = page.getByLabel("Range");
    const whole = await range.textContent();
    await page.getByRole("button", { name: "Zoom in" }).click();
    await range.filter({ hasNotText: whole }).waitFor();
    await region("Longest waits").getByRole("button", { name: "post_entry" }).first().click();
    await shows(region("Holder"), "rebuild_index");
    const before = await page.getByLabel("The chosen wait").textContent();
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
    const light = await colour();
    await page.getByLabel("Dark").press("Space");
    await page.locator("[data-theme=dark]").waitFor();
    assert.notEqual(await colour(), light);
  },

  /** For the bundled service, in which some requests sleep for 60 ms in renew_token. */
  async service() {
    await shows(page.locator("h2"), "Requests sleep in renew_token");
    await shows(page.locator("dd"), "99% within");
    await page.getByRole("link", { name: "requests in converse" }).click();
    await shows(region("Tail"), "asleep in renew_token");
    await page.getByLabel("Slowest turns").getByRole("link").first().click();
    await shows(region("Waiter"), "renew_token");
    assert.match(await page.getByLabel("Range").textContent(), /^[1-4]\d\d ms$/);
  },

  async odd() {
    for (const view of ["Findings", "Locks", "Flame graph", "Timeline", "Who waits for whom"]) {
      await open(view);
      await shows(page.locator("main"), "<img src=x");
      assert.equal(await page.locator("img").count(), 0);
    }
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
    await shows(page.locator(".caveat"), "longest waits are exact");
    console.log(
      `${times[0].toFixed(0)} ms to open, ${Math.max(...times.slice(1)).toFixed(0)} ms to switch`,
    );
  },
};

try {
  const started = performance.now();
  await page.goto(url);
  await scenarios[scenario](started);
} finally {
  await browser.close();
  assert.deepEqual(trouble, []);
}
