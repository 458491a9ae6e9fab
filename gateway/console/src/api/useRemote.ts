import { useEffect, useState } from "#libraries";
import { json, messageOf } from "./client";

export interface Remote<T> {
  /** The last answer, which stays when a later call fails. */
  value?: T;
  error?: string;
  reload: () => void;
}

export const [BRISK, CALM] = [1000, 5000];

/** The milliseconds until the next call, if there is to be one. */
type Pace<T> = number | ((latest: T) => number);

/** Loads anew whenever the key changes. */
export function useLoaded<T>(
  key: string,
  load: (signal: AbortSignal) => Promise<T>,
  pace?: Pace<T>,
): Remote<T> {
  const [state, setState] = useState<{ key: string; value?: T; error?: string }>({ key });
  const [round, setRound] = useState(0);

  useEffect(() => {
    const controller = new AbortController();
    const { signal } = controller;
    let timer: number | undefined;

    async function poll() {
      let pause = pace && CALM;
      try {
        const value = await load(signal);
        pause = typeof pace === "function" ? pace(value) : pace;
        if (!signal.aborted) setState({ key, value });
      } catch (error) {
        if (!signal.aborted)
          setState((old) => ({ ...(old.key === key && old), key, error: messageOf(error) }));
      }
      if (pause && !signal.aborted) timer = window.setTimeout(pollOnceVisible, pause);
    }

    function pollOnceVisible() {
      if (document.hidden) document.addEventListener("visibilitychange", poll, { once: true, signal });
      else void poll();
    }

    void poll();
    return () => {
      controller.abort();
      clearTimeout(timer);
    };
  }, [key, round]);

  return { ...(state.key === key && state), reload: () => setRound((round) => round + 1) };
}

export const useRemote = <T>(route: string, pace?: Pace<T>) =>
  useLoaded(route, (signal) => json<T>(route, { signal }), pace);
