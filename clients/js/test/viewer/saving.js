// Frames and ranges as files, links and commands.
import assert from "node:assert/strict";
import { execFile, execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync } from "node:fs";
import { promisify } from "node:util";
import { given } from "../given.js";
import { client, copied, inTurn, original, press, saved, sees, visit, watch } from "./harness.js";

const { test, telling } = inTurn;
const MARK_10_TO_20 = "Shift+ArrowRight i Shift+ArrowRight o";

/** The number that each picture of a media file shows. */
function numbersIn(path) {
  const scaled = ["-an", "-vf", "scale=8:1:flags=neighbor", "-pix_fmt", "gray", "-f", "rawvideo", "-"];
  const bars = execFileSync("ffmpeg", ["-v", "error", "-i", path, "-vsync", "passthrough", ...scaled]);
  return Array.from({ length: bars.length / 8 }, (_, at) =>
    bars.subarray(8 * at, 8 * at + 8).reduce((sum, bar, bit) => sum + (bar > 128 ? 2 ** bit : 0), 0),
  );
}
const from10To20 = [...Array(11).keys()].map((at) => 10 + at);

for (const [name, extension, register] of [
  ["h264.mp4", ".mp4", telling],
  ["prores.mov", ".mov", test],
]) {
  register(`the marked range of ${name} is saved as a file of just those pictures`, async (test) => {
    const page = await watch(test, name);
    await press(page, MARK_10_TO_20);
    const file = await saved(page, "#save-range");
    assert.ok(file.name.endsWith(extension), file.name);
    assert.deepEqual(numbersIn(file.path), from10To20);
    const still = await saved(page, "#save-frame");
    assert.match(still.name, /^\w+ 00\.0\d\.\d\d\.\d\d\.png$/);
    assert.deepEqual(numbersIn(still.path), [20]);
  });
}

telling("a sequence's frames are saved under their files' names, one or a range", async (test) => {
  const page = await watch(test, "plate");
  await press(page, "ArrowRight i ArrowRight o");
  const frame = await saved(page, "#save-frame");
  assert.deepEqual([frame.name, frame.content], ["sh010.1003.dpx", original("plate/sh010.1003.dpx")]);
  const [{ path }, folder] = [await saved(page, "#save-range"), mkdtempSync(`${given.folder}/unzipped-`)];
  execFileSync(`${given.programs}/python`, ["-m", "zipfile", "--extract", path, folder]);
  assert.deepEqual(readdirSync(folder), ["sh010.1002.dpx", "sh010.1003.dpx"]);
  assert.deepEqual(original(`${folder.split("/").at(-1)}/sh010.1002.dpx`), original("plate/sh010.1002.dpx"));
});

telling("a shared link shows the marked range, for as long as was chosen", async (test) => {
  const page = await watch(test, "dpx");
  await press(page, MARK_10_TO_20);
  await page.click("#share");
  await page.selectOption("#share-lifetime", { label: "7 days" });
  const link = await copied(page, "#share-dialog .primary");
  assert.ok(link.startsWith(`${given.site}/links/`), link);
  await page.goto(link);
  await page.waitForFunction(() => window.numberShown() === 10);
  const { end, expires } = await page.evaluate(() => ({ ...document.body.dataset }));
  assert.deepEqual([end, Math.round((Date.parse(expires) - Date.now()) / 86_400_000)], ["0:840000000", 7]);
});

test("the export command runs as it is shown, whatever the codecs", async (test) => {
  const [, sound] = await (await client.flow(given.flows["prores.mov"])).tracks();
  const page = await watch(test, "h264.mp4");
  // The H.264 of one flow with the PCM of another, which MP4 cannot hold.
  const [picture] = await (await client.flow(given.flows["h264.mp4"])).tracks();
  const flow_collection = [picture, sound].map(({ id }, at) => ({ id, role: at ? "audio" : "video" }));
  const mixed = await client.createFlow({ format: "urn:x-nmos:format:multi", flow_collection });
  const plate = [given.flows.dpx, sound.id].map((id, at) => ({ id, role: at ? "audio" : "video" }));
  const dubbed = await client.createFlow({ format: "urn:x-nmos:format:multi", flow_collection: plate });
  for (const [id, ...made] of [
    [dubbed.id, "out", "out.wav"],
    [mixed.id, "out.mov"],
    [sound.id, "out.wav"],
    [given.flows["vp9.webm"], "out.mp4"],
    [given.flows.dpx, "out"],
  ]) {
    await visit(page, `#flow=${id}&in=0:400000000&out=0:840000000`);
    await sees(page, "#details pre", id);
    const command = (await page.innerText("#details pre")).replaceAll(given.site, given.url);
    const cwd = mkdtempSync(`${given.folder}/exported-`);
    await promisify(execFile)("sh", ["-c", command], {
      cwd,
      env: { PATH: `${given.programs}:${process.env.PATH}` },
    });
    assert.deepEqual(readdirSync(cwd), made);
  }
});
