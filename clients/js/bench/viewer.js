// The viewer in Chromium, for `framewell bench compare`. It answers each line of its input with a line of JSON.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const [program, profile, address] = process.argv.slice(2);
const flags = [
  "--headless",
  "--disable-gpu",
  "--no-first-run",
  "--remote-debugging-port=0",
  `--user-data-dir=${profile}`,
];
flags.push(
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  "--no-proxy-server",
  "--disable-background-networking",
);
if (process.getuid?.() === 0) flags.push("--no-sandbox");
const browser = spawn(program, [...flags, "--window-size=800,560", address], {
  stdio: ["ignore", "ignore", "pipe"],
});
const endpoint = await new Promise((resolve, reject) => {
  createInterface({ input: browser.stderr }).on(
    "line",
    (line) => /ws:\S+/.test(line) && resolve(/ws:\S+/.exec(line)[0]),
  );
  browser.on("exit", (status) => reject(new Error(`Chromium exited with ${status}.`)));
});

async function countPictures(page) {
  await page.evaluate(() => {
    window.pictures = 0;
    const { drawImage } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.drawImage = function (...args) {
      drawImage.apply(this, args);
      if (this.canvas.id !== "picture") return;
      window.pictures++;
      window.onPicture?.();
    };
  });
}

const jobs = {
  /** Milliseconds from each key to the animation frame that shows its picture. */
  async step(page, count, pause) {
    await page.setViewportSize({ width: 1920, height: 1080 });
    await page.goto("about:blank");
    await page.goto(address);
    await page.waitForSelector("#picture");
    // The thumbnails come first, one at a time.
    while (await page.waitForResponse(/pictures/, { timeout: 700 }).catch(() => false));
    await countPictures(page);
    const times = [];
    while (times.length < count) {
      await page.evaluate(() => {
        window.timing = new Promise((resolve, reject) => {
          setTimeout(() => reject(new Error("A step showed no picture.")), 60_000);
          const shown = (since) => requestAnimationFrame(() => resolve(performance.now() - since));
          const pressed = ({ timeStamp }) => (window.onPicture = () => shown(timeStamp));
          addEventListener("keydown", pressed, { once: true, capture: true });
        });
      });
      await page.keyboard.press("ArrowRight");
      times.push(await page.evaluate(() => window.timing));
      await page.waitForTimeout(pause);
    }
    return times;
  },
  async live(page) {
    await page.click("#live");
    await countPictures(page);
  },
  /** How many pictures it has shown, and the timestamp of the last. */
  state: (page) =>
    page.evaluate(() => ({
      pictures: window.pictures,
      at: document.querySelector("#frame-info").textContent.split("@")[1],
    })),
};

try {
  for await (const line of createInterface({ input: process.stdin })) {
    const [job, ...words] = JSON.parse(line);
    // Only for each job: while a debugger is attached, the page's process keeps a record of every request.
    const debugging = await chromium.connectOverCDP(endpoint);
    const result = await jobs[job](debugging.contexts()[0].pages()[0], ...words);
    await debugging.close();
    console.log(JSON.stringify(result ?? null));
  }
} finally {
  browser.kill();
  await once(browser, "close");
}
