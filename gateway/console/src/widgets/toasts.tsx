import { signal, XIcon } from "#libraries";

interface Toast {
  text: string;
  isError: boolean;
}

const LIFETIME = 6000;
const toasts = signal<Toast[]>([]);

const dismiss = (toast: Toast) => (toasts.value = toasts.value.filter((other) => other !== toast));

/** An error stays until it is dismissed. */
export function notify(text: string, { isError = false } = {}) {
  const toast = { text, isError };
  toasts.value = [...toasts.value.filter((other) => other.text !== text).slice(-2), toast];
  if (!isError) setTimeout(() => dismiss(toast), LIFETIME);
}

export function Toasts() {
  return (
    <div class="toasts" aria-live="polite">
      {toasts.value.map((toast) => (
        <div class={`notice ${toast.isError ? "bad" : "info"}`}>
          <span>{toast.text}</span>
          <button class="icon" aria-label="Dismiss" onClick={() => dismiss(toast)}>
            <XIcon />
          </button>
        </div>
      ))}
    </div>
  );
}
