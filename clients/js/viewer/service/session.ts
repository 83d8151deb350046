/** The service that served this page, who is using it, and what becomes of errors. */

import { Client, Forbidden } from "../../src/index.ts";
import { byId, toast } from "../dom.ts";
import { Account, type WaysIn } from "./account.ts";
import { PatientConnection } from "./connection.ts";

const url = new URL(".", location.href).href.replace(/\/$/, "");
const account = new Account(url);

export const connection = new PatientConnection(url, account);
/** Through the service, so that a bucket needs no CORS rules. */
export const client = new Client(url, { connection, transfer: "proxy" });

/** The reply to `GET /caller`. */
export const caller = {
  name: null as string | null,
  may_write: false,
  /** Seconds. */
  max_link_lifetime: 0,
};

/** Resolves once the service has answered, and the user may read. */
export async function begin(): Promise<void> {
  connection.outages.addEventListener("change", () => (byId("outage").hidden = !connection.isAway));
  await account.resume(await client.request<WaysIn>("GET", "/ui/sign-in"));
  try {
    Object.assign(caller, await client.request("GET", "/caller"));
  } catch (error) {
    if (!(error instanceof Forbidden && account.token)) throw error;
    await account.signIn(error.message);
  }
  byId("account").hidden = caller.name === null && caller.may_write;
  byId("user").textContent = [caller.name, !caller.may_write && "read-only"].filter(Boolean).join(" · ");
  byId("sign-out").hidden = caller.name === null;
  byId("sign-out").onclick = () => void account.signOut().catch(report);
}

/** A shell command that reaches this service. */
export function command(text: string): string {
  if (client.url === "http://127.0.0.1:8080") return text;
  return `FRAMEWELL_URL='${client.url.replaceAll("'", "%27")}' ${text}`;
}

export function report(error: unknown): void {
  const { name, message } = error as Error;
  if (name !== "AbortError") toast([message], { problem: true });
}
