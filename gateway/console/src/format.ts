import type { Span } from "./api/types";

export const ABSENT = "–";

export const count = (value: number | null) => value?.toLocaleString("en") ?? ABSENT;
export const counted = (value: number, one: string, many = `${one}s`) =>
  `${count(value)} ${value === 1 ? one : many}`;
export const percent = (share: number) => `${Math.round(share * 100)}%`;
export const capitalized = (word: string) => word.charAt(0).toUpperCase() + word.slice(1);

const short = (value: number) => value.toFixed(value < 10 ? 1 : 0);

export function bytes(value: number | null) {
  if (value === null) return ABSENT;
  const power = Math.min(4, Math.floor(Math.log10(value || 1) / 3));
  return power ? `${short(value / 1000 ** power)} ${"kMGT"[power - 1]}B` : `${value} B`;
}

export function duration(milliseconds: number | null) {
  if (milliseconds === null) return ABSENT;
  const seconds = milliseconds / 1000;
  if (seconds < 1) return `${short(milliseconds)} ms`;
  if (seconds < 120) return `${short(seconds)} s`;
  return seconds < 7200 ? `${short(seconds / 60)} min` : `${short(seconds / 3600)} h`;
}

/** On the browser's clock. */
export const moment = (time: number | null) =>
  time === null
    ? ABSENT
    : new Date(time).toLocaleString("en", {
        month: "short",
        day: "numeric",
        hour: "2-digit",
        minute: "2-digit",
        second: "2-digit",
        hourCycle: "h23",
      });

export const utc = (time: number) =>
  new Date(time)
    .toISOString()
    .replace(/(T00:00)?:\d\d\.\d+Z$/, "")
    .replace("T", " ");

export const span = ({ start, end }: Span, unbounded: string) =>
  start === null || end === null ? unbounded : `${utc(start)} to ${utc(end)}`;

export const shortId = (id: string) => id.slice(0, 8);
