/**
 * The proxy that the environment names for a URL. undici 6's EnvHttpProxyAgent prints a warning in every
 * program that uses it, and undici 7 does not run on the oldest Node that we support.
 */

const LOOPBACK = /^(localhost|.*\.localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1?\]|\[::ffff:7f\w\w:\w+\])\.?$/;

const variable = (name: string): string => process.env[name] ?? process.env[name.toUpperCase()] ?? "";

function isExempt({ hostname, port, protocol }: URL): boolean {
  const names = [
    hostname.replace(/^\[|\]$/g, ""),
    hostname,
    `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`,
  ];
  const entries =
    variable("no_proxy")
      .toLowerCase()
      .match(/[^,\s]+/g) ?? [];
  return entries.some((entry) => {
    const domain = entry.replace(/^\*?\./, "");
    return entry === "*" || names.some((name) => name === domain || name.endsWith(`.${domain}`));
  });
}

export function proxyFor(url: URL): string | undefined {
  const name = url.protocol.replace(":", "_proxy");
  const value = variable(name);
  if (!value || LOOPBACK.test(url.hostname) || isExempt(url)) return undefined;
  const proxy = value.includes("://") ? value : `http://${value}`;
  if (/^https?:/i.test(proxy) && URL.canParse(proxy)) return proxy;
  throw new Error(`${name.toUpperCase()} must be like http://proxy:3128, or NO_PROXY must name this host`);
}
