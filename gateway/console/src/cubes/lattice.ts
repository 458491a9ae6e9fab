import type { Cuboid } from "../api/types";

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

export const mostNotable = (cuboids: Cuboid[], most: number) =>
  cuboids.toSorted((a, b) => (b.hits ?? 0) - (a.hits ?? 0) || (b.bytes ?? 0) - (a.bytes ?? 0)).slice(0, most);
