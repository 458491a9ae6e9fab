import { type ComponentChildren, useLayoutEffect, useRef, useState, XIcon } from "#libraries";
import { IconButton } from "./Button";
import { Form } from "./forms";

export function Dialog({
  title,
  onClose,
  children,
}: {
  title: string;
  onClose: () => void;
  children: ComponentChildren;
}) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current;
    element?.showModal();
    // Closing gives the focus back.
    return () => element?.close();
  }, []);
  return (
    <dialog ref={dialog} aria-label={title} onClose={onClose}>
      <div class="stack">
        <div class="row">
          <h2 class="grow">{title}</h2>
          <IconButton Icon={XIcon} label="Close" onClick={() => dialog.current?.close()} />
        </div>
        {children}
      </div>
    </dialog>
  );
}

interface ConfirmedProps {
  action: string;
  question: string;
  consequence: string;
  onConfirm: () => Promise<unknown>;
}

/** A button for an action that cannot be undone. */
export function Confirmed({ action, question, consequence, onConfirm }: ConfirmedProps) {
  const [isAsking, setAsking] = useState(false);
  const close = () => setAsking(false);
  return (
    <>
      <button class="risky" onClick={() => setAsking(true)}>
        {action}
      </button>
      {isAsking && (
        <Dialog title={question} onClose={close}>
          <Form
            action={action}
            isDestructive
            onSubmit={() => onConfirm().then(close)}
            otherActions={
              <button type="button" onClick={close}>
                Go back
              </button>
            }
          >
            <p>{consequence}</p>
          </Form>
        </Dialog>
      )}
    </>
  );
}
