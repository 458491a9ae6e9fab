import { type ComponentChildren, type LucideIcon, useState } from "#libraries";
import { messageOf } from "../api/client";
import { notify } from "./toasts";

interface Props {
  onClick: () => unknown;
  class?: string;
  title?: string;
  children: ComponentChildren;
}

/** Is busy until its action ends, and reports a failure. */
export function Button({ onClick, ...rest }: Props) {
  const [isBusy, setBusy] = useState(false);

  async function act() {
    if (isBusy) return;
    setBusy(true);
    try {
      await onClick();
    } catch (error) {
      notify(messageOf(error), { isError: true });
    }
    setBusy(false);
  }

  return <button type="button" aria-busy={isBusy} onClick={act} {...rest} />;
}

export function IconButton({
  Icon,
  label,
  onClick,
}: {
  Icon: LucideIcon;
  label: string;
  onClick: () => void;
}) {
  return (
    <button type="button" class="icon" aria-label={label} title={label} onClick={onClick}>
      <Icon />
    </button>
  );
}
