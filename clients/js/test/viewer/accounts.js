// Signing in and out, and what each user is offered.
import { Client } from "framewell";
import assert from "node:assert/strict";
import { after } from "node:test";
import { given } from "../given.js";
import { inTurn, open, png, press, saved, sees, shows } from "./harness.js";
import { startIssuer } from "./issuer.js";

const { test, telling } = inTurn;
const { url, site, tokens } = given.locked;
const issuer = await startIssuer(given.locked.issuer, `${site}/ui`);
after(issuer.close);

async function newFlow(label) {
  const flow = await new Client(url, { token: tokens.editor, transfer: "proxy" }).createFlow({
    label,
    rate: 25,
  });
  for (const number of [0, 1]) await flow.put(flow.timestampOf(number), png(9 + number));
  return flow;
}

async function giveToken(page, token) {
  await page.fill("#token", token);
  await press(page, "Enter");
}

async function signInAs(page, name) {
  await page.click("#by-issuer");
  await page.fill("[name=who]", name);
  await press(page, "Enter");
}

test("it asks for a token; an empty store shows how to fill it, and notices; signing out forgets the token", async (test) => {
  const page = await open(test, "", site);
  await giveToken(page, "wrong");
  await sees(page, "#sign-in-problem", "not one that this service knows");
  await giveToken(page, tokens.camera);
  await sees(page, "#sign-in-problem", "needs the scope tams-api/read");
  await giveToken(page, tokens.editor);
  await sees(page, "#welcome", "framewell demo");
  await newFlow("first");
  await page.click("#flows a");
  await shows(page, 9);
  assert.ok(!(page.url() + (await page.content())).includes(tokens.editor));
  await page.click("#sign-out");
  await page.locator("#token").waitFor();
  assert.equal(
    await page.evaluate(() => JSON.stringify(sessionStorage) + document.querySelector("#flows").textContent),
    "{}",
  );
});

test("a read-only user is not offered a clip, and can save and share", async (test) => {
  const page = await open(test, `#flow=${(await newFlow("for guests")).id}`, site);
  await giveToken(page, tokens.guest);
  await shows(page, 9);
  await sees(page, "#user", "guest · read-only");
  await press(page, "i o c");
  await sees(page, "#toast", "only read");
  assert.ok(await page.isHidden("#clip"));
  assert.doesNotMatch(await page.textContent("#keys"), /clip/);
  assert.deepEqual((await saved(page, "#save-frame")).content, png(9));
  await page.click("#share");
  await page.click("#share-dialog .primary");
  await sees(page, "#toast", "Copied");
});

telling(
  "it signs in with OIDC, comes back to the same frame, renews its token, and signs out",
  async (test) => {
    const page = await open(test, `#flow=${(await newFlow("behind OIDC")).id}&t=0:40000000`, site);
    await signInAs(page, "");
    await sees(page, "#sign-in-problem", "No name was given");
    await signInAs(page, "edith");
    await sees(page, "#user", /^edith$/);
    await shows(page, 10);
    assert.ok((await page.isVisible("#clip")) && !page.url().includes("code="));
    while (!issuer.grants.includes("refresh_token")) await page.waitForResponse(/summary/);
    await press(page, "ArrowLeft");
    await shows(page, 9);

    await page.click("#sign-out");
    await page.click("text=End the session");
    await signInAs(page, "gus");
    await sees(page, "#user", "gus · read-only");
  },
);
