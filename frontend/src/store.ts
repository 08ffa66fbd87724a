// What the views of one module share beside the route.
import { computed, effect, signal } from "@preact/signals";
import { fetchData, streamed, type Trouble, troubleOf } from "./api/client";
import type { Api, Variant } from "./api/types";
import { cancelCompiling, changedVariant, compileVariant, createVariant } from "./compiling";
import { go, NO_IDS, NO_PLACE, type Route, route } from "./route";

export const moduleId = computed(() => route.value.module);

export function uploadOf(module: string): string {
  return module.split("-")[0] ?? "";
}

/** Tells a module from the others of its upload, however it is compiled. */
export function moduleKey({ id, variant }: Api["ModuleInfo"]): string {
  return `${uploadOf(id)}:${variant.choice}`;
}

export function modulePath(rest: string): string {
  return `modules/${moduleId.value}/${rest}`;
}

interface Timeline {
  steps: Api["StepRow"][];
  done: boolean;
  trouble?: Trouble;
}

export const timeline = signal<Timeline>({ steps: [], done: false });
export const lastStep = computed(() => timeline.value.steps.length - 1);
export const compiled = computed(() => timeline.value.done && !timeline.value.trouble);
export const hasStarted = computed(() => lastStep.value >= 0 && !timeline.value.trouble);

/** What a view of the result is waiting for: the passes, and then its `own` work. */
export function waitingFor(own: string): string {
  const { steps, done } = timeline.value;
  return done || steps.length < 2 ? own : `Going through the passes: ${steps.at(-1)?.name} is done`;
}

/** The id of a dump's first files, while the rest are being uploaded. */
export const unfinished = signal<string | undefined>(undefined);

/** Start the passes, and follow them as they finish. Returns a function that stops following. */
export function followPasses(): () => void {
  const abort = new AbortController();
  const steps: Api["StepRow"][] = [];
  (async () => {
    const path = modulePath("steps/stream");
    for await (const step of streamed<Api["StepRow"]>(path, { signal: abort.signal })) {
      steps.push(step);
      timeline.value = { steps: [...steps], done: false };
    }
    timeline.value = { steps, done: true };
  })().catch((error) => {
    if (!abort.signal.aborted) timeline.value = { steps, done: true, trouble: troubleOf(error) };
  });
  return () => abort.abort();
}

/** An edit of a list is a function, since the list on the page may be about to be replaced. */
export type Choice = Partial<Variant> | ((variant: Variant) => Partial<Variant>);

/** The choices that the page does not show yet. */
let pending: { choices: Choice[]; place: Route } | undefined;

effect(() => {
  // Or their results would take the user back.
  pending = undefined;
  cancelCompiling();
  if (moduleId.value) timeline.value = { steps: [], done: false };
});

/** A failure of something that the user did, shown until dismissed. */
export const notice = signal<Trouble | undefined>(undefined);

export function attempt(action: Promise<unknown>): void {
  action.catch((error) => {
    if (error?.name !== "AbortError") notice.value = troubleOf(error);
  });
}

/** The id of the current module as it is compiled with other choices. */
export async function variantId(changes: Partial<Variant>, of = moduleId.value): Promise<string> {
  const info = await fetchData<Api["ModuleInfo"]>(`modules/${of}`);
  return createVariant(info.id, changedVariant(info, changes));
}

const FROM_FUSION_ON = ["forced_fusions", "forbidden_fusions", "tile_transposes", "pad_tiles"];

/** The last step that `changes` leave as it is. */
function sharedStep(changes: Partial<Variant>): number {
  const fusion = timeline.value.steps.findIndex((step) => step.name === "fusion");
  const isLate = Object.keys(changes).every((key) => FROM_FUSION_ON.includes(key));
  return isLate ? Math.max(0, fusion - 1) : 0;
}

/** The instruction of an earlier step that another one stems from. */
async function idAt(step: number, id: number | undefined): Promise<number | undefined> {
  if (id === undefined) return undefined;
  const path = modulePath(`steps/${step}/instructions/${id}?wait=false`);
  const found = await fetchData<Api["Inspection"]>(path).catch(() => undefined);
  return found?.computation ? found.id : undefined;
}

/** Ids mean the same in two compilations only until they part, so the selection goes by those. */
async function keptSelection(changes: Partial<Variant>, then: Route): Promise<Route> {
  const wanted = { ...route.value, ...then };
  const step = sharedStep(changes);
  const [selected, other, focus] = await Promise.all(
    [wanted.selected, wanted.other, wanted.focus].map((id) => idAt(step, id)),
  );
  return { selected, other, focus };
}

function combined(info: Api["ModuleInfo"], choices: Choice[]) {
  let { variant } = info;
  const changes: Partial<Variant> = {};
  for (const choice of choices) {
    const isEdit = typeof choice === "function";
    // An edit names what is shown, which another compiler or module does not have.
    const hasLeft =
      variant.compiler !== info.variant.compiler || variant.choice !== info.variant.choice;
    if (isEdit && hasLeft) variant = info.variant;
    const change = isEdit ? choice(variant) : choice;
    variant = changedVariant({ ...info, variant }, change);
    Object.assign(changes, change);
  }
  return { variant, changes };
}

async function openVariant(choices: Choice[], then: Route, isLatest: () => boolean) {
  const info = await fetchData<Api["ModuleInfo"]>(`modules/${moduleId.value}`);
  if (!isLatest()) return;
  const { variant, changes } = combined(info, choices);
  // Each dump of XLA's has ids and steps of its own.
  const sharesIds = info.compiler === "hloscope" && variant.compiler === "hloscope";
  const [module, place] = await Promise.all([
    compileVariant(info.id, variant),
    sharesIds ? keptSelection(changes, then) : { ...NO_PLACE, near: false, step: undefined },
  ]);
  const showsResult = variant.compiler === "xla" && !variant.all_passes;
  const steps = showsResult && (await fetchData<Api["StepRow"][]>(`modules/${module}/steps`));
  if (!isLatest()) return;
  go({ ...NO_IDS, ...then, ...place, ...(steps && { step: steps.length - 1 }), module });
}

/** Its request takes the place of one that is under way, and carries that one's choices too. */
export function recompile(choice: Choice, then: Route = {}): void {
  const choices = [...(pending?.choices ?? []), choice];
  const own = { choices, place: { ...pending?.place, ...then } };
  pending = own;
  const isLatest = () => pending === own;
  attempt(
    openVariant(choices, own.place, isLatest).finally(() => {
      if (isLatest()) pending = undefined;
    }),
  );
}

/** Names this build of the page. Another one's runs may have other fields, and other ids. */
export const BUILD = import.meta.url;
