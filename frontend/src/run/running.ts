// The run in progress, which outlives a change of view.
import { signal } from "@preact/signals";
import { posting, streamed, type Trouble, troubleOf } from "../api/client";
import type { Api, Variant } from "../api/types";
import { measurements, moduleId, variantId } from "../store";

export const settings = signal({
  device: null as string | null,
  inputs: "random" as Api["RunRequest"]["inputs"],
  seed: 0,
  check: true,
  find_nonfinite: false,
  invent_constants: false,
});

/** Arrays that the user gave, by the upload that they are for. */
export const givenFiles = signal<Record<string, { id: string; name: string }[]>>({});

export function uploadId(): string {
  return moduleId.value?.split("-")[0] ?? "";
}

export interface Run {
  phase?: string;
  cancel?: () => void;
  report?: Api["RunReport"];
  /** The variant whose kernels ran: a CPU's are not a GPU's. */
  compiledAs?: string;
  trouble?: Trouble;
}

export const runs = signal<Record<string, Run>>({});

const TARGETS: Record<string, Variant["target"]> = { gpu: "gpu", simulator: "h100", cpu: "cpu" };

export async function startRun(): Promise<void> {
  const id = moduleId.value ?? "";
  if (runs.value[id]?.cancel) return;
  const abort = new AbortController();
  let run: Run = {};
  const update = (changes: Run) => {
    run = { ...run, ...changes };
    runs.value = { ...runs.value, [id]: run, [run.compiledAs ?? id]: run };
  };
  const files = givenFiles.value[uploadId()]?.map((file) => file.id);
  const request = posting({ ...settings.value, files }, abort.signal);
  const events = streamed<Api["Phase"] | Api["RunReport"]>(`modules/${id}/runs/stream`, request);

  update({ phase: "Waiting for the device", cancel: () => abort.abort() });
  try {
    for await (const event of events) {
      if ("phase" in event) {
        update(event);
        continue;
      }
      const compiledAs = run.compiledAs ?? (await variantId({ target: TARGETS[event.device] }, id));
      measurements.value = { ...measurements.value, [compiledAs]: event };
      update({ report: event, compiledAs });
    }
  } catch (error) {
    const cancelled = { message: `The ${run.report ? "check" : "run"} was cancelled.` };
    update({ trouble: abort.signal.aborted ? cancelled : troubleOf(error) });
  }
  update({ phase: undefined, cancel: undefined });
}
