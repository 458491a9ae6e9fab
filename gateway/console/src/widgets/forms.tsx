import { type ComponentChildren, useId, useLayoutEffect, useRef, useState } from "#libraries";
import { messageOf } from "../api/client";
import { Failure } from "./states";

interface FormProps {
  action: string;
  isDestructive?: boolean;
  onSubmit: () => Promise<unknown>;
  otherActions?: ComponentChildren;
  children: ComponentChildren;
}

export function Form({ action, isDestructive, onSubmit, otherActions, children }: FormProps) {
  const [{ isBusy, error }, setState] = useState<{ isBusy?: boolean; error?: string }>({});

  async function submit(event: Event) {
    event.preventDefault();
    if (isBusy) return;
    setState({ isBusy: true });
    setState(
      await onSubmit().then(
        () => ({}),
        (error) => ({ error: messageOf(error) }),
      ),
    );
  }

  return (
    <form class="stack" onSubmit={submit}>
      {children}
      {error && <Failure message={error} />}
      <div class="row actions">
        {otherActions}
        <button class={isDestructive ? "destructive" : "primary"} aria-busy={isBusy}>
          {action}
        </button>
      </div>
    </form>
  );
}

interface FieldProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
  required?: boolean;
}

interface TextProps extends FieldProps {
  type?: "text" | "password" | "number" | "date" | "datetime-local";
  placeholder?: string;
  autocomplete?: string;
  takesFocus?: boolean;
}

export function TextField({ label, onChange, takesFocus, type = "text", ...rest }: TextProps) {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    if (takesFocus) input.current?.focus();
  }, []);
  return (
    <label class="field">
      {label}
      {/* Preact's types tie the allowed roles to one type at a time. */}
      <input
        ref={input}
        type={type as "text"}
        onInput={(event) => onChange(event.currentTarget.value)}
        {...rest}
      />
    </label>
  );
}

export type Option = string | { value: string; label: string };

/** `none` names the empty choice, if there is one. */
export function Select({
  label,
  onChange,
  options,
  none,
  ...rest
}: FieldProps & { options: Option[]; none?: string }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} onChange={(event) => onChange(event.currentTarget.value)} {...rest}>
        {none && <option value="">{none}</option>}
        {options.map((option) =>
          typeof option === "string" ? (
            <option value={option}>{option}</option>
          ) : (
            <option value={option.value}>{option.label}</option>
          ),
        )}
      </select>
    </div>
  );
}

export function Search({ label, value, onChange }: FieldProps) {
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={value}
      onInput={(event) => onChange(event.currentTarget.value)}
    />
  );
}

export const matches = (search: string, ...texts: string[]) =>
  texts.some((text) => text.toLowerCase().includes(search.trim().toLowerCase()));

export function Switch({ label, options, value, onChange }: FieldProps & { options: string[] }) {
  return (
    <div class="switch" role="group" aria-label={label}>
      {options.map((option) => (
        <button type="button" aria-pressed={option === value} onClick={() => onChange(option)}>
          {option}
        </button>
      ))}
    </div>
  );
}
