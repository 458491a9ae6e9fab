import { useState } from "#libraries";
import type { Route } from "../api/types";
import { OpenInEditor } from "../editor/OpenInEditor";
import { counted } from "../format";
import { Code } from "./Code";
import { Dialog } from "./dialogs";
import { toneOf } from "./layout";

const MEANINGS: Record<Route["kind"], string> = {
  cube: "A cube answered",
  hybrid: "A cube answered in part, and the source gave the rest",
  source: "No cube answered",
  cache: "The result cache answered",
};

export function RouteDetails({ route }: { route: Route }) {
  return (
    <>
      {route.cuboids.map(({ cube, cuboid, rows }) => (
        <p>
          Cube <strong>{cube}</strong>, cuboid <code>{cuboid}</code>, of {counted(rows, "row")}.
        </p>
      ))}
      {route.reasons.length > 0 && (
        <ul>
          {route.reasons.map((reason) => (
            <li>{reason}</li>
          ))}
        </ul>
      )}
      {route.advice.map((sql) => (
        <>
          <div class="row">
            <strong class="grow">This cube would answer</strong>
            <OpenInEditor sql={sql} />
          </div>
          <Code sql={sql} />
        </>
      ))}
    </>
  );
}

export function RouteBadge({ route }: { route: Route }) {
  const [isOpen, setOpen] = useState(false);
  const cuboids = [...new Set(route.cuboids.map(({ cube, cuboid }) => `${cube} ${cuboid}`))];
  const summary = cuboids.join(", ") || route.reasons.join("; ");
  return (
    <>
      <button
        class={`badge route ${toneOf(route.kind)}`}
        title={MEANINGS[route.kind]}
        onClick={() => setOpen(true)}
      >
        <strong>{route.kind}</strong> {summary && <span class="clipped">{summary}</span>}
      </button>
      {isOpen && (
        <Dialog title={MEANINGS[route.kind]} onClose={() => setOpen(false)}>
          <RouteDetails route={route} />
        </Dialog>
      )}
    </>
  );
}
