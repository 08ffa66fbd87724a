// Where XLA's work is at hand: whose passes are shown, and the way to the other's.
import type { Api } from "../api/types";
import { remembered, useData } from "../api/useData";
import { CARDS, cancelCompiling, compiling, namedTarget } from "../compiling";
import { afresh, go, route } from "../route";
import { settings } from "../run/running";
import { attempt, recompile, variantId } from "../store";
import { FlagBox } from "./FlagBox";
import { PLAIN } from "./VariantBar";

/** Ids differ between the two compilers, so the selection stays behind. */
function switchCompiler(to: Api["ModuleInfo"]["compiler"]) {
  recompile(
    {
      compiler: "hloscope",
      ...(to === "xla" && { ...PLAIN, target: "h100", recompile: false }),
    },
    afresh(),
  );
}

/** Results are on the page of the compilation that runs: XLA's only if XLA is to run it. */
export async function showResults(module: string): Promise<string> {
  const { compiler, variant } = await remembered<Api["ModuleInfo"]>(`modules/${module}`);
  const stays =
    compiler === "hloscope" || (variant.compiler === "xla" && settings.value.compiler === "xla");
  const own = stays ? module : await variantId({ compiler: "hloscope" }, module);
  const changes = { module: own, view: "results", tab: undefined };
  go(own === route.value.module ? changes : afresh(changes));
  return own;
}

async function compareWithHloscope(info: Api["ModuleInfo"]): Promise<void> {
  const against = await variantId({ compiler: "hloscope", target: namedTarget(info) });
  go(afresh({ module: info.id, view: "compare", against, left: -1, right: -1 }));
}

export function CompilerBar({ info }: { info: Api["ModuleInfo"] }) {
  // A clone has no dump, so hloscope compiles both it and the original.
  const showsClone = route.value.view === "compare" && !route.value.against;
  if (info.variant.compiler === "xla") return <XlaBar info={info} showsClone={showsClone} />;
  if (!info.is_compiled) return null;
  const isAlone = !info.is_dump;
  if (info.compiler === "hloscope" || showsClone) {
    return (
      <section class="variant" aria-label="Compiler">
        <strong>hloscope’s passes</strong>
        <span class="muted">
          on {isAlone ? "a module that was optimised already" : "the dump’s input"}
          {showsClone && " and on its clone"}
        </span>
        <span class="spacer" />
        <button type="button" class="quiet" onClick={() => switchCompiler("xla")}>
          {isAlone ? "Show it as given" : "Show XLA’s"}
        </button>
      </section>
    );
  }
  return (
    <section class="variant given" aria-label="Compiler">
      <strong>{isAlone ? "An optimised module" : "XLA’s passes"}</strong>
      <span class="muted">{isAlone ? "as it was given" : "from its dump"}</span>
      <span class="spacer" />
      {info.is_dump && !info.hardware.startsWith("TPU") && (
        <button
          type="button"
          class="quiet"
          onClick={() => recompile({ compiler: "xla", target: "own" })}
        >
          Compile again with XLA
        </button>
      )}
      <button type="button" class="quiet" onClick={() => switchCompiler("hloscope")}>
        Show hloscope’s passes
      </button>
      <button type="button" class="quiet" onClick={() => attempt(compareWithHloscope(info))}>
        Compare with hloscope
      </button>
    </section>
  );
}

function XlaBar({ info, showsClone }: { info: Api["ModuleInfo"]; showsClone: boolean }) {
  const xla = useData<Api["InstalledXla"]>("xla").data;
  const { target, all_passes } = info.variant;
  const isAbsent = target in CARDS || (target === "own" && namedTarget(info) !== "cpu");
  return (
    <section class="variant given" aria-label="Compiler">
      <strong title={xla?.version}>{showsClone ? "hloscope’s passes" : "Compiled by XLA"}</strong>
      <span class="muted">
        {showsClone
          ? "on the module and on its clone"
          : isAbsent && "without the card: autotuning on a real one may choose other kernels"}
      </span>
      <span class="spacer" />
      {/* What was typed stays until XLA has accepted it. */}
      <FlagBox key={info.id} />
      <button
        type="button"
        class="quiet"
        onClick={() => recompile({ all_passes: !all_passes }, { view: undefined })}
      >
        {all_passes ? "Show only the result" : "Show every pass"}
      </button>
      <button type="button" class="quiet" onClick={() => attempt(compareWithHloscope(info))}>
        Compare with hloscope
      </button>
    </section>
  );
}

export function CompilingBar() {
  if (!compiling.value) return null;
  return (
    <section class="variant" aria-label="Compiling">
      <span class="spinner" />
      <span role="status">{compiling.value.phase}…</span>
      <span class="spacer" />
      <button type="button" class="quiet" onClick={cancelCompiling}>
        Cancel
      </button>
    </section>
  );
}
