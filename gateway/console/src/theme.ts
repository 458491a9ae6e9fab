import { computed, effect, signal } from "#libraries";
import { stored } from "./stored";

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const isSystemDark = signal(darkSystem.matches);
darkSystem.addEventListener("change", (event) => (isSystemDark.value = event.matches));

const chosen = stored("theme", "", localStorage);
export const isDark = computed(() => (chosen.value ? chosen.value === "dark" : isSystemDark.value));
effect(() => void (document.documentElement.style.colorScheme = isDark.value ? "dark" : "light"));

/** Switching back to the system's theme follows the system again. */
export function toggleTheme() {
  const isSystems = isDark.value === isSystemDark.value;
  chosen.value = isSystems ? (isDark.value ? "light" : "dark") : "";
}
