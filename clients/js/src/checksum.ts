/** The checksums that travel with requests and replies. docs/api.md describes the headers. */

import { platform } from "#platform";

const CASTAGNOLI = 0x82f63b78;

export const toBase64 = (bytes: Iterable<number>): string =>
  btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

/** A CRC-32C as the value of a Content-Digest header. */
export function formatDigest(crc: number): string {
  return `crc32c=:${toBase64([crc >>> 24, (crc >>> 16) & 255, (crc >>> 8) & 255, crc & 255])}:`;
}

/** Whether a digest header, if it has a CRC-32C at all, has this one. */
export function digestAllows(header: string | undefined, crc: () => number): boolean {
  return !header?.includes("crc32c=") || header.includes(formatDigest(crc()));
}

/** The Url-Digest header. `target` is the path below the service's URL, and the query, percent-encoded. */
export function urlDigest(method: string, target: string): string {
  const decoded = target.replace(/%([0-9a-f]{2})/gi, (_, hex: string) =>
    String.fromCharCode(parseInt(hex, 16)),
  );
  return formatDigest(platform.crc32c(Uint8Array.from(`${method} ${decoded}`, (byte) => byte.charCodeAt(0))));
}

export function contentMd5(data: Uint8Array): string {
  return toBase64(platform.md5(data));
}

/** The product of two polynomials modulo the CRC's own. The highest bit is the coefficient of x^0. */
function multiply(a: number, b: number): number {
  let product = 0;
  for (; a; a <<= 1, b = (b >>> 1) ^ (b & 1 ? CASTAGNOLI : 0)) if (a >>> 31) product ^= b;
  return product;
}

/** The CRC of two pieces end to end, from their own CRCs: the first is multiplied by x^(8 * secondSize). */
export function combineCrcs(first: number, second: number, secondSize: number): number {
  for (
    let power = 1 << 23;
    secondSize;
    secondSize = Math.floor(secondSize / 2), power = multiply(power, power)
  ) {
    if (secondSize % 2) first = multiply(first, power);
  }
  return (first ^ second) >>> 0;
}
