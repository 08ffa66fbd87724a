// Makes variants of a module. XLA takes a while, so its progress is shown and it can be cancelled.
import { signal } from "@preact/signals";
import { fetchData, posting, Refusal, streamed } from "./api/client";
import type { Api, Variant } from "./api/types";

type Info = Api["ModuleInfo"];

/** The choices that mean something to one compiler only. Layouts mean the same to both. */
export const NO_COMPILER_CHOICES = {
  disabled_passes: [],
  forbidden_fusions: [],
  forced_fusions: [],
  tile_transposes: true,
  pad_tiles: true,
  tensor_core_fusion: false,
  xla_flags: [],
} satisfies Partial<Variant>;

export const CARDS = { a100: "an A100", h100: "an H100", b200: "a B200" };

/** The target that stands in for a dump's own, where there is no dump or no XLA to read it. */
export function namedTarget({ variant, hardware, compiler }: Info): Variant["target"] {
  const isGiven = compiler !== variant.compiler;
  if (variant.target !== "own" && !isGiven) return variant.target;
  if (hardware.startsWith("CPU")) return "cpu";
  const cards = Object.keys(CARDS) as (keyof typeof CARDS)[];
  return cards.find((card) => hardware.toLowerCase().includes(card)) ?? "h100";
}

/** How an edit of the module is compiled: as the module is, but the text brings no dump along. */
export function variantForText(info: Info): Variant {
  const { variant } = info;
  return variant.target === "own" ? { ...variant, target: namedTarget(info) } : variant;
}

export function changedVariant(info: Info, changes: Partial<Variant>): Variant {
  const { compiler = info.variant.compiler } = changes;
  return {
    ...info.variant,
    ...(compiler !== info.variant.compiler && {
      ...NO_COMPILER_CHOICES,
      all_passes: false,
      target: namedTarget(info),
    }),
    recompile: info.is_compiled && compiler === "hloscope",
    ...changes,
  };
}

export function without<Item>(items: Item[], item: Item): Item[] {
  return items.filter((each) => JSON.stringify(each) !== JSON.stringify(item));
}

/** Each of `added` takes the place of an earlier layout of the same array. */
export function withLayouts({ layouts }: Variant, added: Variant["layouts"]): Partial<Variant> {
  const key = (each: Api["LayoutChoice"]) => `${each.parameter} ${each.shape_index}`;
  return { layouts: [...layouts.filter((old) => !added.map(key).includes(key(old))), ...added] };
}

export async function createVariant(of: string, variant: Partial<Variant>): Promise<string> {
  return (await fetchData<Api["Created"]>(`modules/${of}/variants`, posting(variant))).id;
}

/** The compilation with XLA that the user waits for. */
export const compiling = signal<{ phase: string; abort: AbortController } | undefined>(undefined);

export function cancelCompiling(): void {
  compiling.peek()?.abort.abort();
  compiling.value = undefined;
}

/** As `createVariant`, with progress. It takes the place of the one that is under way. */
export async function compileVariant(of: string, variant: Variant): Promise<string> {
  cancelCompiling();
  if (variant.compiler !== "xla") return createVariant(of, variant);
  const abort = new AbortController();
  compiling.value = { phase: "Starting XLA", abort };
  try {
    const [path, body] = [`modules/${of}/variants/stream`, posting(variant, abort.signal)];
    for await (const event of streamed<Api["Phase"] | Api["Created"]>(path, body)) {
      abort.signal.throwIfAborted();
      if ("id" in event) return event.id;
      compiling.value = { ...event, abort };
    }
    throw new Refusal({ message: "The server stopped before XLA had finished." });
  } finally {
    if (!abort.signal.aborted) compiling.value = undefined;
  }
}
