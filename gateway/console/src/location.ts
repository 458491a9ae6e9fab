import { signal } from "#libraries";

function parse(): string[] {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return ["unknown"];
  }
}

export const place = signal(parse());
addEventListener("hashchange", () => (place.value = parse()));

export const path = (...parts: string[]) => parts.map((part) => `/${encodeURIComponent(part)}`).join("");
export const link = (...parts: string[]) => `#${path(...parts)}`;

export function go(...parts: string[]) {
  location.hash = link(...parts);
}
