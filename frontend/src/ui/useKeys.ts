import { useEffect, useRef } from "preact/hooks";

/** Shortcuts by key name, with "Mod+" for Ctrl or ⌘. Plain keys stay out of text fields. */
export function useKeys(keys: Record<string, () => void>): void {
  const latest = useRef(keys);
  latest.current = keys;
  useEffect(() => {
    const listener = (event: KeyboardEvent) => {
      const modified = event.ctrlKey || event.metaKey;
      const action = latest.current[modified ? `Mod+${event.key}` : event.key];
      const fields = "input:not([type=checkbox]), select, dialog, .cm-editor";
      const typing = event.target instanceof Element && event.target.closest(fields);
      if (!action || event.altKey || (typing && !modified)) return;
      event.preventDefault();
      action();
    };
    addEventListener("keydown", listener);
    return () => removeEventListener("keydown", listener);
  }, []);
}
