import type { ComponentChildren } from "preact";
import { canAsk } from "../api/recording";
import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { MeshLine, PartitionOffer } from "../collectives/MeshLine";
import { withLayouts } from "../compiling";
import { bytes, count, duration } from "../format";
import { inGraph, type Route, revealing } from "../route";
import { compiled, modulePath, recompile, timeline } from "../store";
import { Link } from "../ui/Link";
import { Figures, Provenance, Section } from "../ui/Parts";
import { Await, Empty, Loading, Prose } from "../ui/States";
import { Advice } from "./Advice";
import { InputSummary } from "./InputSummary";

export function copiesText({ copies, hidden_copies }: Api["Totals"]): string {
  return count(copies) + (hidden_copies ? " or more" : "");
}

export function totalsText(totals: Api["Totals"]): Record<string, string> {
  return {
    Allocated: totals.allocated_bytes === null ? "unknown" : bytes(totals.allocated_bytes),
    Kernels: count(totals.kernels),
    Copies: copiesText(totals),
    ...(totals.measured_seconds !== null && { Measured: duration(totals.measured_seconds) }),
    ...(totals.seconds !== null && { "Est. time": duration(totals.seconds) }),
    "Bytes moved": bytes(totals.bytes_moved),
    ...(totals.collective_bytes !== 0 && { Collectives: bytes(totals.collective_bytes) }),
    ...(totals.peak_bytes !== null && { "Peak memory": bytes(totals.peak_bytes) }),
  };
}

export function TotalsChange({ before, after }: Record<"before" | "after", Api["Totals"]>) {
  const old = totalsText(before);
  const changed = Object.entries(totalsText(after)).filter(([key, now]) => old[key] !== now);
  if (!changed.length) return <span class="muted">The totals stay the same</span>;
  return (
    <>
      {changed.map(([key, now]) => (
        <div class="change">
          <span class="muted">{key}</span> {old[key]} → <strong>{now}</strong>
        </div>
      ))}
    </>
  );
}

/** JAX's own request for the layouts of results. */
export function RowMajorButton({ layouts }: { layouts: Api["LayoutChoice"][] }) {
  return (
    <button type="button" onClick={() => recompile((variant) => withLayouts(variant, layouts))}>
      Make the results row-major
    </button>
  );
}

export function TotalFigures({ totals }: { totals: Api["Totals"] }) {
  return (
    <>
      <Figures figures={totalsText(totals)} />
      {totals.devices !== 1 && (
        <p class="muted">
          For each {totals.devices === null ? "device" : `of ${count(totals.devices, "device")}`}.
        </p>
      )}
      {totals.notes.map((note) => (
        <p>{note}</p>
      ))}
    </>
  );
}

function target({ view, id, step }: Api["Hotspot"]): Route {
  if (id === null) return { view };
  return view === "passes" ? inGraph(id, step) : { ...revealing(id), view, tab: undefined };
}

export function Summary({ info }: { info: Api["ModuleInfo"] }) {
  const fresh = useData<Api["Summary"]>(compiled.value ? modulePath("summary") : undefined);
  // From an earlier visit, to show while the passes run again.
  const keptPath = modulePath("summary/kept");
  const kept = useData<Api["Summary"] | null>(canAsk(keptPath) ? keptPath : undefined);
  const early = !(fresh.data || fresh.trouble || kept.loading) && kept.data;
  const summary = early ? { data: early, loading: false } : fresh;
  const isXla = info.compiler === "xla";
  return (
    <>
      {info.lesson && (
        <Section title="About this module">
          <p>
            <Prose text={info.lesson} />
          </p>
        </Section>
      )}
      {!(summary.data || summary.trouble || timeline.value.trouble) && <InputSummary />}
      {!timeline.value.done && <Loading what={isXla ? "Reading the dump" : "Compiling"} />}
      {timeline.value.trouble && (
        <Empty>There is no summary, as the module does not compile.</Empty>
      )}
      {(compiled.value || early) && (
        <Await resource={summary} what="Planning kernels">
          {({
            totals,
            hardware,
            mesh,
            memory,
            findings,
            refusals,
            gaps,
            obstacles,
            row_major_results: layouts,
          }) => (
            <>
              <Section title="Summary" aside={<Provenance of={info.provenance} />}>
                {hardware && <p class="muted">For {hardware}</p>}
                {mesh && <MeshLine mesh={mesh} />}
                <TotalFigures totals={totals} />
                {mesh?.is_partitioned === false && <PartitionOffer info={info} />}
              </Section>
              <Findings title="What fills memory" findings={memory} />
              <Findings title="What costs most" findings={findings} />
              <Findings
                title="Not fused"
                findings={refusals}
                aside={isXla && <Provenance of="recorded by XLA" />}
              />
              {isXla && canAsk(modulePath("advice")) && <Advice key={info.id} id={info.id} />}
              {layouts.length > 0 && (
                <Section title="Is this from JAX?">
                  <p>
                    JAX can print a result as column-major, yet asks for row-major when it compiles.
                  </p>
                  <RowMajorButton layouts={layouts} />
                </Section>
              )}
              <Obstacles obstacles={obstacles} />
              {gaps.length > 0 && (
                <Section title="What is missing">
                  {gaps.map((gap) => (
                    <p class="muted">
                      <Prose text={gap} />
                    </p>
                  ))}
                </Section>
              )}
            </>
          )}
        </Await>
      )}
    </>
  );
}

interface FindingsProps {
  title: string;
  findings: Api["Hotspot"][];
  aside?: ComponentChildren;
}

function Findings({ findings, ...heading }: FindingsProps) {
  if (!findings.length) return null;
  return (
    <Section {...heading}>
      <ul class="findings">
        {findings.map((finding) => (
          <li>
            <Link to={target(finding)}>
              <strong class="clipped">{finding.title}</strong>
              <span class="cost">{finding.cost}</span>
              <span class="detail">
                <Prose text={finding.detail} />
              </span>
            </Link>
          </li>
        ))}
      </ul>
    </Section>
  );
}

const FIRST_OBSTACLES = 8;

export function Obstacles({ obstacles }: { obstacles: Api["Blocker"][] }) {
  if (!obstacles.length) return null;
  const byReason = [...Map.groupBy(obstacles, (each) => each.reason)];
  const rest = byReason.length - FIRST_OBSTACLES;
  return (
    <Section title="Cannot run" aside={count(obstacles.length, "instruction")}>
      <ul class="entries">
        {byReason.slice(0, FIRST_OBSTACLES).map(([reason, [first, ...others]]) => (
          <li>
            {first && (
              <Link to={inGraph(first.id, 0)} class="mono">
                {first.name}
              </Link>
            )}
            {others.length > 0 && ` and ${count(others.length)} more`}: <Prose text={reason} />
          </li>
        ))}
        {rest > 0 && <li class="muted">and {count(rest, "other reason")}</li>}
      </ul>
    </Section>
  );
}
