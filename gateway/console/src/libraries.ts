// All third-party code that the console uses. It becomes a file of its own, which rarely changes.
export {
  autocompletion,
  acceptCompletion,
  closeBrackets,
  closeBracketsKeymap,
  closeCompletion,
  type CompletionSource,
} from "@codemirror/autocomplete";
export { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
export { sql, SQLDialect } from "@codemirror/lang-sql";
export { bracketMatching, syntaxHighlighting } from "@codemirror/language";
export { Compartment } from "@codemirror/state";
export { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
export { highlightCode, tagHighlighter, tags } from "@lezer/highlight";
export { computed, effect, signal } from "@preact/signals";
export {
  BarController,
  BarElement,
  CategoryScale,
  Chart,
  Legend,
  LinearScale,
  LineController,
  LineElement,
  LogarithmicScale,
  PointElement,
  ScatterController,
  Tooltip,
  type ChartConfiguration,
} from "chart.js";
export {
  BoxIcon,
  BoxesIcon,
  CircleAlertIcon,
  DatabaseIcon,
  DownloadIcon,
  EyeIcon,
  HammerIcon,
  HistoryIcon,
  LogOutIcon,
  MoonIcon,
  PlayIcon,
  PlusIcon,
  RefreshCwIcon,
  ServerIcon,
  SparklesIcon,
  SquareIcon,
  SquareTerminalIcon,
  SunIcon,
  TableIcon,
  XIcon,
  type LucideIcon,
} from "lucide-preact";
export { render, type ComponentChildren } from "preact";
export { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
export { Fragment, jsx, jsxs } from "preact/jsx-runtime";
