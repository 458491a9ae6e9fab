import {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  type ChartConfiguration,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  LogarithmicScale,
  PointElement,
  ScatterController,
  Tooltip,
  useLayoutEffect,
  useRef,
} from "#libraries";
import { isDark } from "../theme";

Chart.register(
  BarController,
  BarElement,
  CategoryScale,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  LogarithmicScale,
  PointElement,
  ScatterController,
  Tooltip,
);
Object.assign(Chart.defaults, {
  animation: false,
  maintainAspectRatio: false,
  locale: "en",
  borderColor: "#8b8fa326",
});
Object.assign(Chart.defaults.plugins.legend, { position: "bottom" });
Object.assign(Chart.defaults.plugins.legend.labels, { usePointStyle: true, boxHeight: 8, padding: 16 });

export const PALETTE = [
  "#6366e8",
  "#1fb0a0",
  "#f0a030",
  "#e5628c",
  "#4aa8ee",
  "#9a6fdc",
  "#82b440",
  "#e2703a",
  "#8b93a7",
  "#b08a5a",
] as const;

/** It is drawn anew whenever `config` is another object. */
export function Plot({ label, config }: { label: string; config: ChartConfiguration }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    if (!canvas.current) return;
    const { color, fontFamily } = getComputedStyle(canvas.current);
    Chart.defaults.color = color;
    Chart.defaults.font.family = fontFamily;
    // Chart.js writes its defaults into the options, which would then keep the old theme's.
    const chart = new Chart(canvas.current, { ...config, options: { ...config.options } });
    return () => chart.destroy();
  }, [config, isDark.value]);
  return (
    <div class="plot">
      <canvas ref={canvas} role="img" aria-label={label} />
    </div>
  );
}
