import { signal } from "@preact/signals";
import { type Trouble, troubleOf } from "../api/client";
import type { Api } from "../api/types";
import { afresh, go } from "../route";

/** What the editor starts with when no module is open. */
export const draft = signal({ name: "pasted.hlo", text: "" });

/** The upload in progress, or why the last one failed. */
export const opening = signal<{ name: string; trouble?: Trouble } | undefined>(undefined);

export function edit(text: string, name = "pasted.hlo"): void {
  draft.value = { name, text };
  go(afresh({ view: "edit" }));
}

/** Open an upload or, where its text has a fault, show that in the editor. */
export async function open(name: string, uploading: Promise<Api["ModuleInfo"]>): Promise<void> {
  opening.value = { name };
  try {
    go(afresh({ module: (await uploading).id }));
    opening.value = undefined;
  } catch (error) {
    const trouble = troubleOf(error);
    opening.value = trouble.source ? undefined : { name, trouble };
    if (trouble.source) edit(trouble.source, name);
    else go(afresh());
  }
}
