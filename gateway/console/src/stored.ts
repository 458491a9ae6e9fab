import { effect, signal } from "#libraries";

/** A text that outlives a reload. */
export function stored(key: string, initial = "", storage = sessionStorage) {
  const text = signal(storage.getItem(`cubegate.${key}`) ?? initial);
  effect(() => {
    try {
      storage.setItem(`cubegate.${key}`, text.value);
    } catch {
      // A text beyond the browser's quota still works until the reload.
    }
  });
  return text;
}
