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

export async function startRun(): Promise<void> {
  const id = moduleId.value ?? "";
  if (runs.value[id]?.cancel) return;
  const abort = new AbortController();
  const show = (run: Run, under = id) => {
    runs.value = { ...runs.value, [under]: run };
  };
  const progress = (phase: string) => show({ phase, cancel: () => abort.abort() });
  const files = givenFiles.value[uploadId()]?.map((file) => file.id);
  const request = posting({ ...settings.value, files }, abort.signal);

  progress("Waiting for the device");
  try {
    for await (const event of streamed<Api["Phase"] | Api["RunReport"]>(
      `modules/${id}/runs/stream`,
      request,
    )) {
      if ("phase" in event) {
        progress(event.phase);
        continue;
      }
      const compiledAs = await variantId(
        { target: event.device === "simulator" ? "h100" : (event.device as Variant["target"]) },
        id,
      );
      measurements.value = { ...measurements.value, [compiledAs]: event };
      for (const under of [id, compiledAs]) show({ report: event, compiledAs }, under);
    }
  } catch (error) {
    show({
      trouble: abort.signal.aborted ? { message: "The run was cancelled." } : troubleOf(error),
    });
  }
}
