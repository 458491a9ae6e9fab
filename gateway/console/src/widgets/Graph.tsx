import { type ComponentChildren, useLayoutEffect, useRef, useState } from "#libraries";

/** `from` and `to` are places among the nodes, and `from` is the lesser. */
export interface Edge {
  from: number;
  to: number;
  class?: string;
}

function curve(frame: DOMRect, from: DOMRect, to: DOMRect) {
  const centre = (box: DOMRect) => box.left + box.width / 2 - frame.left;
  const [top, bottom] = [from.bottom - frame.top, to.top - frame.top];
  const middle = (top + bottom) / 2;
  return `M${centre(from)},${top} C${centre(from)},${middle} ${centre(to)},${middle} ${centre(to)},${bottom}`;
}

/** Each node lies one layer below its lowest parent. */
function layersOf(nodes: ComponentChildren[], edges: Edge[]) {
  const [depths, layers] = [[] as number[], [] as ComponentChildren[][]];
  for (const [at, node] of nodes.entries()) {
    const depth = Math.max(
      0,
      ...edges.filter(({ to }) => to === at).map(({ from }) => (depths[from] ?? 0) + 1),
    );
    depths.push(depth);
    (layers[depth] ??= []).push(<div data-node={at}>{node}</div>);
  }
  return layers;
}

/** Layers from top to bottom. CSS places the nodes, and the edges follow them. */
export function Graph({ nodes, edges }: { nodes: ComponentChildren[]; edges: Edge[] }) {
  const frame = useRef<HTMLDivElement>(null);
  const [curves, setCurves] = useState<string[]>([]);

  useLayoutEffect(() => {
    const element = frame.current;
    if (!element) return;
    const boxOf = (node: number) => element.querySelector(`[data-node="${node}"]`)!.getBoundingClientRect();
    const observer = new ResizeObserver(() =>
      setCurves(edges.map(({ from, to }) => curve(element.getBoundingClientRect(), boxOf(from), boxOf(to)))),
    );
    observer.observe(element);
    return () => observer.disconnect();
  }, [nodes, edges]);

  // Layers are centred, so the left edge of a wide graph is mostly blank.
  useLayoutEffect(() => {
    const pane = frame.current?.parentElement;
    pane?.scrollTo({ left: (pane.scrollWidth - pane.clientWidth) / 2 });
  }, []);

  return (
    <div class="scrolling">
      <div class="graph" ref={frame}>
        <svg aria-hidden="true">
          {edges.map((edge, at) => (
            <path class={edge.class} d={curves[at]} />
          ))}
        </svg>
        {layersOf(nodes, edges).map((layer) => (
          <div class="layer">{layer}</div>
        ))}
      </div>
    </div>
  );
}
