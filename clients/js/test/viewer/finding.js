// The list, its search, and trees.
import assert from "node:assert/strict";
import { given } from "../given.js";
import {
  alone,
  client,
  inTurn,
  open,
  original,
  pngFlow,
  press,
  saved,
  sees,
  shows,
  test,
} from "./harness.js";

test("search finds labels and tags, which stay text", async (test) => {
  const markup = '<img src=x onerror="document.title=1"> </script> é';
  await pngFlow([5], {
    label: markup,
    description: markup,
    tags: { [markup]: markup, place: ["Lisbon", "harbour", "Bele\u0301m"] },
  });
  const page = await open(test, "");
  await sees(page, "#flows", "h264");
  assert.equal(await page.locator("#flows a", { hasText: "(video)" }).count(), 0);
  await press(page, "/");
  await page.keyboard.type("HARBOUR lisbon bel\u00e9m");
  await sees(page, "#flow-count", "1 result");
  await press(page, "Enter");
  await shows(page, 5);
  for (const selector of ["#flows span", "#title", "#details p", "#details dt", "#details dd"])
    await sees(page, selector, markup);
  assert.equal(await page.locator("img").count(), 1);
});

test("search is the service's: ranked, blind to accents, up to date, and it says what it cannot do", async (test) => {
  for (const label of ["Łódź", "Near Lodz at night", "Melodz"]) await client.createFlow({ label });
  const page = await open(test, "");
  await page.fill("#search", "lodz");
  await sees(page, "#flow-count", "3 results");
  assert.deepEqual(await page.locator("#flows span").allInnerTexts(), [
    "Łódź",
    "Near Lodz at night",
    "Melodz",
  ]);
  const { id } = await client.createFlow({ label: "Lodz again" });
  await sees(page, "#flows", "Lodz again");
  await page.fill("#search", id);
  await sees(page, "#flow-count", "1 result");
  for (const [text, wording] of [
    ["nowhere", "Nothing matches"],
    ["a ".repeat(17), "17 words"],
  ]) {
    await page.fill("#search", text);
    await sees(page, "#list-note", wording);
  }
});

inTurn.telling("a card is browsed by folder, and its files open and are saved as they were", async (test) => {
  const page = await open(test, `#flow=${given.flows.card}`);
  await sees(page, "#subtitle", "7 files");
  await page.click("#files >> text=CLIP/");
  for (const name of ["C0001.mov", "<b>é.xml"]) {
    const file = await saved(page, `[aria-label="Save ${name}"]`);
    assert.deepEqual(file.content, original(`card/CLIP/${name}`));
    assert.ok(file.name.endsWith(name.slice(-5)), file.name);
  }
  await page.click("#files >> text=C0001.mov");
  await shows(page, 0);
  assert.deepEqual((await saved(page, "#save-original")).content, original("prores.mov"));
  await page.click("text=Browse its card");
  await page.click("#files >> text=STILLS/");
  await page.click("#files >> text=still_3.png");
  await shows(page, 3);
});

test("a snapshot's card leads to the snapshot's own flows", async (test) => {
  const members = await client.flows({ tags: { framewell_in_tree: given.flows.card } });
  const json = { label: "the card", flows: [given.flows.card, ...members.map(({ id }) => id)] };
  const { id } = await client.request("POST", "/snapshots", { json });
  const [card, movie] = await Promise.all(
    [given.flows.card, members.find(({ label }) => label === "C0001").id].map((flow) =>
      client.request("GET", `/snapshots/${id}/flows/${flow}`),
    ),
  );
  const page = await open(test, `#flow=${card.id}&folder=CLIP`);
  assert.equal(await page.getAttribute("#files >> text=C0001.mov", "href"), `#flow=${movie.id}`);
});

alone.test("the list goes on past any number of flows", async (test) => {
  for (let batch = 0; batch < 10; batch++) {
    const json = [...Array(32).keys()].map((at) => ({
      flow: { label: `crowd ${batch}.${at}` },
      segments: [],
    }));
    await client.request("POST", "/flow-batches", { json });
  }
  const page = await open(test, "");
  await page.fill("#search", "crowd");
  await sees(page, "#flow-count", "First 200 results");
  await page.click("#more");
  await sees(page, "#flow-count", /^320 results/);
  assert.ok(await page.isHidden("#more"));
});
