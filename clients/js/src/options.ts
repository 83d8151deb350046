export interface Abortable {
  signal?: AbortSignal;
}

/** setTimeout fires at once when given a longer delay than this. */
const LARGEST = 2 ** 31 - 1;

export function positive(name: string, value: number): number {
  if (!Number.isInteger(value) || value < 1 || value > LARGEST) {
    throw new RangeError(`${name} must be a whole number from 1 to ${LARGEST}, not ${value}.`);
  }
  return value;
}
