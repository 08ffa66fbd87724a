// How this compilation differs from the plain one, and what that changes.
import { useEffect, useState } from "preact/hooks";
import type { Api, Variant } from "../api/types";
import { useData } from "../api/useData";
import { NO_COMPILER_CHOICES, without } from "../compiling";
import { count } from "../format";
import { TotalsChange } from "../inspector/Summary";
import { afresh, go } from "../route";
import { attempt, type Choice, compiled, modulePath, recompile, variantId } from "../store";
import { IconButton } from "../ui/Icon";

export const PLAIN = {
  ...NO_COMPILER_CHOICES,
  layouts: [],
  donated: [],
} satisfies Partial<Variant>;

function layoutText(choice: Api["LayoutChoice"]): string {
  const { parameter, shape_index, minor_to_major, removes } = choice;
  const more = removes.length > 1 ? ` and ${removes.length - 1} more` : "";
  const purpose = removes.length ? `, against ${removes[0]}${more}` : "";
  const whole = parameter === null ? "result" : `parameter ${parameter}`;
  return `${whole}${shape_index.map((index) => `[${index}]`).join("")} as {${minor_to_major}}${purpose}`;
}

/** Each choice in words, with the change that undoes it. */
function choices(variant: Variant): [string, Choice][] {
  const listed = <Key extends keyof Variant, Item>(
    key: Key,
    items: Item[],
    text: (item: Item) => string,
  ) =>
    items.map((item): [string, Choice] => [
      text(item),
      (latest) => ({ [key]: without(latest[key] as Item[], item) }),
    ]);
  const off = (key: "tile_transposes" | "pad_tiles", text: string): [string, Partial<Variant>][] =>
    variant[key] ? [] : [[text, { [key]: true }]];
  const donated: [string, Partial<Variant>][] = variant.donated.length
    ? [[`${count(variant.donated.length, "parameter")} donated`, { donated: [] }]]
    : [];
  const tensorCores: [string, Partial<Variant>][] = variant.tensor_core_fusion
    ? [["tensor-core fusion", { tensor_core_fusion: false }]]
    : [];
  return [
    ...donated,
    ...tensorCores,
    ...listed("disabled_passes", variant.disabled_passes, (name) => `${name} off`),
    ...listed("xla_flags", variant.xla_flags, (flag) => flag),
    ...listed("layouts", variant.layouts, layoutText),
    ...listed("forced_fusions", variant.forced_fusions, ([a, b]) => `${a} → ${b} forced`),
    ...listed("forbidden_fusions", variant.forbidden_fusions, ([a, b]) => `${a} → ${b} forbidden`),
    ...off("tile_transposes", "no tiling"),
    ...off("pad_tiles", "no padding"),
  ];
}

export function choicesText(variant: Variant): string {
  return choices(variant)
    .map(([text]) => text)
    .join(", ");
}

export function VariantBar({ info }: { info: Api["ModuleInfo"] }) {
  const made = choices(info.variant);
  if (!made.length) return null;
  return (
    <section class="variant" aria-label="Changes">
      <strong>Trying</strong>
      {made.map(([text, undo]) => (
        <span class="chip">
          {text}
          <IconButton icon="close" label={`Undo: ${text}`} onClick={() => recompile(undo)} />
        </span>
      ))}
      <div class="effect">{compiled.value && <Effect key={info.id} id={info.id} />}</div>
      <button type="button" class="quiet" onClick={() => recompile(PLAIN)}>
        Reset
      </button>
      {compiled.value && info.compiler === "hloscope" && <Idle key={`idle ${info.id}`} />}
    </section>
  );
}

function Effect({ id }: { id: string }) {
  const [plain, setPlain] = useState<string>();
  useEffect(() => attempt(variantId(PLAIN, id).then(setPlain)), [id]);
  const before = useData<Api["Summary"]>(plain && `modules/${plain}/summary`).data;
  const after = useData<Api["Summary"]>(modulePath("summary")).data;
  if (!before || !after) return null;
  const compare = () =>
    go(afresh({ module: id, view: "compare", against: plain, left: -1, right: -1 }));
  return (
    <>
      <TotalsChange before={before.totals} after={after.totals} />
      <button
        type="button"
        class="quiet"
        title="With the compilation that has none of these changes"
        onClick={compare}
      >
        Compare
      </button>
    </>
  );
}

/** The choices that this target, or the other choices, have made moot. */
function Idle() {
  const idle = useData<Api["IdleChoice"][]>(modulePath("idle-choices")).data ?? [];
  return (
    <>
      {idle.map(({ what, why }) => (
        <p class="idle muted">
          {what} changes nothing: {why}
        </p>
      ))}
    </>
  );
}
