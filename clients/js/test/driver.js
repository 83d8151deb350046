// Carries out the steps of tests/js/scenarios.py, as tests/js/drivers.py does with the Python SDK.
import * as sdk from "framewell";
import { all } from "./scenarios.js";

const camelCase = (name) => name.replace(/_(.)/g, (_, letter) => letter.toUpperCase());
const mapped = (object, change) => Object.fromEntries(Object.entries(object).map(change));
const pause = () => new Promise((resume) => setTimeout(resume, 3));

/** As JSON that every driver can give. */
function plain(value) {
  if (value instanceof sdk.Flow) return { flow: value.id };
  if (Array.isArray(value)) return value.map(plain);
  if (value?.data)
    return `${new TextDecoder().decode(value.data)} at ${sdk.formatTimestamp(value.timestamp)}`;
  if (typeof value?.start === "bigint") return sdk.formatTimerange(value);
  return typeof value !== "object" || value?.constructor === Object ? (value ?? null) : null;
}

/** What a step calls `test`. */
function newTest({ url, desk, transfer }) {
  const asked = new Map();
  const ask = async (what, ...args) =>
    (await fetch(`${desk}/${what}?${new URLSearchParams(args.map((arg) => ["arg", arg]))}`)).json();
  return {
    ask,
    /** Its token function gives these kinds of token in turn, and then the last for ever. */
    client(...kinds) {
      const options = typeof kinds.at(-1) === "object" ? kinds.pop() : {};
      const token = () => {
        const kind = kinds[Math.min(asked.get(client), kinds.length - 1)];
        asked.set(client, asked.get(client) + 1);
        if (kind === "failure") throw new Error("The issuer is away");
        return ask("token", kind);
      };
      const client = new sdk.Client(url, { token, transfer, ...options });
      asked.set(client, 0);
      return client;
    },
    asked: (client) => asked.get(client),
    async now() {
      await pause(); // The store's times are in milliseconds.
      const moment = new Date();
      await pause();
      return moment;
    },
  };
}

/** Each takes the owner, the step's arguments, and its options. */
const VERBS = {
  async take(follower, [count]) {
    const frames = [];
    while (frames.length < count) frames.push((await follower.next()).value);
    return frames;
  },
  async follow(flow, [range], options) {
    const follower = flow.follow(range, options);
    await follower.start();
    return follower;
  },
  stop: async (follower) => void (await follower.return()),
  read: (flow) => all(flow.read()),
  at_once: (flow, [length, method, ...args]) =>
    Promise.all(Array.from({ length }, () => flow[method](...args))),
};

function call(owner, verb, args, options) {
  if (VERBS[verb]) return VERBS[verb](owner, args, options);
  const member = owner[verb] ?? owner[camelCase(verb)];
  if (typeof member !== "function") return member;
  // TAMS fields keep their names.
  if (!["create_flow", "update"].includes(verb))
    options = mapped(options, ([key, value]) => [camelCase(key), value]);
  return member.call(owner, ...args, ...(Object.keys(options).length ? [options] : []));
}

/** What each step gave, up to the first that failed by surprise. */
async function run(steps, given) {
  const [test, outcomes] = [newTest(given), []];
  const names = { ...given.names, test, client: test.client("usual") };
  const find = (path) => path.reduce((owner, name) => owner[name], names);
  function resolved(value) {
    if (typeof value === "string" && value.startsWith("$")) return find(value.slice(1).split("."));
    if (Array.isArray(value)) return value.map(resolved);
    if (value?.text) return new TextEncoder().encode(value.text.repeat(value.times ?? 1));
    return value?.constructor === Object ? mapped(value, ([key, item]) => [key, resolved(item)]) : value;
  }
  for (const step of steps) {
    const path = step.call.split(".");
    try {
      const verb = path.pop();
      names[step.name] = await call(find(path), verb, resolved(step.args), resolved(step.options));
      outcomes.push({ gives: plain(names[step.name]) });
    } catch (error) {
      outcomes.push({
        fails: error instanceof sdk.FramewellError ? error.name : "BadArgument",
        why: error.stack,
      });
      if (!step.fails) break;
    }
  }
  return outcomes;
}

export const scenarios = {
  async all(_, lists, given) {
    const outcomes = {};
    for (const [name, steps] of Object.entries(lists)) outcomes[name] = await run(steps, given);
    return outcomes;
  },
};
