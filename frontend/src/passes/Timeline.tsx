import { signal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Api, Variant } from "../api/types";
import { compiling, without } from "../compiling";
import { count, duration } from "../format";
import { go, route, stepping } from "../route";
import { recompile, timeline } from "../store";
import { Link } from "../ui/Link";
import { Switch } from "../ui/Parts";
import { Loading } from "../ui/States";
import { useKeys } from "../ui/useKeys";
import { Decisions } from "./Decisions";
import { awaitDecisions, useDecisions } from "./paths";

type Row = Api["StepRow"];

const showsUnchanged = signal(false);

/** Most of XLA's passes find nothing to do. hloscope's are few, and can be turned on and off. */
function shownSteps(isDump: boolean): Row[] {
  const { steps } = timeline.value;
  if (!isDump || showsUnchanged.value) return steps;
  return steps.filter(
    (row) => row.changed || !row.pipelines.length || row.number === route.value.step,
  );
}

export function Timeline({ info }: { info: Api["ModuleInfo"] }) {
  const { steps, done } = timeline.value;
  const { step = 0, decision } = route.value;
  const decisions = useDecisions();
  const isDump = info.compiler === "xla";
  const unchanged = steps.filter((row) => !row.changed && row.pipelines.length).length;

  const toStep = (by: number) => {
    const { step = 0 } = route.value;
    const rows = shownSteps(isDump);
    const next =
      by > 0 ? rows.find((row) => row.number > step) : rows.findLast((row) => row.number < step);
    if (next) go(stepping(next.number), "replace");
  };
  // A key may be pressed before the step's decisions have come.
  const toDecision = async (by: number) => {
    const pressedAt = route.value.step ?? 0;
    const page = await awaitDecisions();
    const { step = 0, decision = -1 } = route.value;
    if (!page || step !== pressedAt) return;
    const next = decision + by;
    if (next < -1 || next >= page.total) toStep(by);
    else go(stepping(step, next < 0 ? undefined : next), "replace");
  };
  useKeys({
    ArrowLeft: () => toStep(-1),
    ArrowRight: () => toStep(1),
    ArrowUp: () => toDecision(-1),
    ArrowDown: () => toDecision(1),
  });

  const list = useRef<HTMLOListElement>(null);
  useLayoutEffect(() => {
    const current = list.current?.querySelector(".step [aria-current]");
    for (
      let group = current?.closest("details");
      group;
      group = group.parentElement?.closest("details")
    ) {
      group.open = true;
    }
    current?.scrollIntoView({ block: "nearest" });
  }, [step, step < steps.length]);

  const item = (row: Row) => (
    <li key={row.number} class={row.changed ? "" : "idle"}>
      <Step row={row} current={row.number === step} variant={info.variant} />
      {row.number === step && decisions && (
        <Decisions data={decisions} step={step} current={decision} />
      )}
    </li>
  );
  return (
    <nav class={isDump ? "column timeline dumped" : "column timeline"} aria-label="Passes">
      <header>
        <span class="spacer">Pass</span>
        <span>Instructions</span>
        {!isDump && <span class="roomy">Time</span>}
      </header>
      <ol ref={list}>
        {nested(shownSteps(isDump), 0, item)}
        {!done && (
          <li>
            <Loading what={isDump ? "Reading the dump" : "Compiling"} />
          </li>
        )}
      </ol>
      {unchanged > 0 && (
        <footer>
          <Switch
            checked={showsUnchanged.value}
            onChange={(checked) => {
              showsUnchanged.value = checked;
            }}
          >
            Show {count(unchanged, "unchanged step")}
          </Switch>
        </footer>
      )}
      {!isDump && info.variant.target !== "cpu" && (
        <footer title="Fuse attention and products on a GPU. These kernels have not run on a card.">
          <Switch
            checked={info.variant.tensor_core_fusion}
            onChange={(on) => recompile({ tensor_core_fusion: on })}
          >
            Tensor-core fusion <span class="muted">untried on a card</span>
          </Switch>
        </footer>
      )}
      <footer>
        <span>
          <kbd>←</kbd> <kbd>→</kbd> passes
        </span>
        <span>
          <kbd>↑</kbd> <kbd>↓</kbd> decisions
        </span>
      </footer>
    </nav>
  );
}

/** Neighbours that run in the same pipeline stand under its name. */
function nested(
  rows: Row[],
  depth: number,
  item: (row: Row) => ComponentChildren,
): ComponentChildren {
  const runs: [Row, ...Row[]][] = [];
  for (const row of rows) {
    const [run, pipeline] = [runs.at(-1), row.pipelines[depth]];
    if (run && pipeline !== undefined && run[0].pipelines[depth] === pipeline) run.push(row);
    else runs.push([row]);
  }
  return runs.map((run) => {
    const pipeline = run[0].pipelines[depth];
    if (pipeline === undefined) return item(run[0]);
    return (
      <li key={run[0].number} class="pipeline">
        <details open>
          <summary title={pipeline}>
            <span class="clipped">{pipeline}</span>
          </summary>
          <ol>{nested(run, depth + 1, item)}</ol>
        </details>
      </li>
    );
  });
}

function effectOf({ number, instructions }: Row): string {
  const before = timeline.value.steps[number - 1]?.instructions;
  if (instructions === null || before === null) return "";
  if (before === undefined) return count(instructions);
  const change = instructions - before;
  return change ? `${change > 0 ? "+" : "−"}${count(Math.abs(change))}` : "";
}

function timeOf(seconds: number): string {
  return seconds >= 1e-3 ? duration(Math.round(seconds * 1e3) / 1e3) : "<1 ms";
}

function Step({ row, current, variant }: { row: Row; current: boolean; variant: Variant }) {
  const off = variant.disabled_passes.includes(row.name);
  const isOptional = variant.compiler === "xla" ? row.pipelines.length > 0 : row.optional;
  const toggle = (on: boolean) =>
    recompile(({ disabled_passes }) => {
      const others = without(disabled_passes, row.name);
      return { disabled_passes: on ? others : [...others, row.name] };
    });
  return (
    <div class={off ? "step off" : "step"}>
      {isOptional ? (
        <input
          type="checkbox"
          checked={!off}
          disabled={!!compiling.value}
          aria-label={`Run ${row.name}`}
          title="Turn this pass on or off"
          onChange={(event) => toggle(event.currentTarget.checked)}
        />
      ) : (
        <span class="dot" />
      )}
      <Link to={stepping(row.number)} current={current} title={row.summary}>
        <span class="name clipped">{row.name}</span>
        <span class="effect">{effectOf(row)}</span>
        {row.seconds !== null && <span class="time">{row.number > 0 && timeOf(row.seconds)}</span>}
      </Link>
    </div>
  );
}
