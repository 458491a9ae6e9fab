import type { Cuboid } from "../api/types";

const FEW = 4;

/** Joins each cuboid to the nearest ones that contain it. Both ends are places among the cuboids. */
export function latticeEdges(cuboids: Cuboid[]) {
  const sets = cuboids.map(({ dimensions }, at) => ({ at, dimensions, all: new Set(dimensions) }));
  type Entry = (typeof sets)[number];
  const contains = (outer: Entry, inner: Entry) =>
    outer.all.size > inner.all.size && inner.dimensions.every((name) => outer.all.has(name));
  return sets.flatMap((child) => {
    const above = sets.filter((other) => contains(other, child));
    const nearest = above.filter((parent) => !above.some((between) => contains(parent, between)));
    return nearest.map((parent) => ({ from: parent.at, to: child.at }));
  });
}

/** Labels leave out the dimensions that all the cuboids share, and name those missing where they are fewer. */
export function labelling(cuboids: Cuboid[]) {
  const all = [...new Set(cuboids.flatMap(({ dimensions }) => dimensions))];
  const isShared = (name: string) =>
    cuboids.length > 1 && cuboids.every(({ dimensions }) => dimensions.includes(name));
  const [shared, varying] = [all.filter(isShared), all.filter((name) => !isShared(name))];
  function labelOf({ dimensions }: Cuboid) {
    const own = varying.filter((name) => dimensions.includes(name));
    const missing = varying.filter((name) => !dimensions.includes(name));
    if (!own.length) return { words: shared.length ? "no others" : "grand total", names: [] };
    if (cuboids.length === 1 || own.length <= Math.max(FEW, missing.length)) return { words: "", names: own };
    return { words: missing.length ? "all but" : `all ${all.length} dimensions`, names: missing };
  }
  return { shared, varying, labelOf };
}

export const mostNotable = (cuboids: Cuboid[], most: number) =>
  cuboids.toSorted((a, b) => (b.hits ?? 0) - (a.hits ?? 0) || (b.bytes ?? 0) - (a.bytes ?? 0)).slice(0, most);
