import type { Api } from "../api/types";
import { withLayouts } from "../compiling";
import { bytes, count } from "../format";
import { inGraph } from "../route";
import { recompile } from "../store";
import { Link } from "../ui/Link";
import { Provenance, Section } from "../ui/Parts";
import { Prose } from "../ui/States";

const CHAIN_END = 4; // names shown at each end of a long chain

export function CopyReason({ copy }: { copy: Api["Copy"] }) {
  const { have, want, trips, suggestion } = copy;
  const times = trips === null ? " in each iteration" : trips > 1 ? `, ${count(trips)} times` : "";
  const include = [have, want].flatMap((side) => side?.path ?? []);
  const apply = () =>
    recompile((variant) => withLayouts(variant, suggestion), {
      selected: undefined,
      focus: undefined,
      near: false,
    });

  return (
    <Section title={`Why ${copy.name} is here`} aside={<Provenance of={copy.provenance} />}>
      {copy.lead && <p>{copy.lead}</p>}
      <p class={copy.lead && "muted"}>
        <Prose text={copy.why} />.
      </p>
      {have && <Demand side="have" title="Has" demand={have} step={copy.step} />}
      {want && <Demand side="want" title="Wanted" demand={want} step={copy.step} />}
      {include.length > 0 && (
        <Link to={{ ...inGraph(copy.id, copy.step), near: true, include }}>
          Show both paths in the graph
        </Link>
      )}
      <p>
        <span class="chip">{copy.kind}</span> {bytes(copy.bytes)}
        {times}. {copy.fate}
      </p>
      <p>
        <Prose text={copy.remedy} />
      </p>
      {suggestion.length > 0 && (
        <button type="button" class="primary" onClick={apply}>
          Try the suggested layout
        </button>
      )}
    </Section>
  );
}

interface DemandProps {
  side: string;
  title: string;
  demand: Api["LayoutDemand"];
  step: number;
}

function Demand({ side, title, demand, step }: DemandProps) {
  const skipped = demand.chain.length - 2 * CHAIN_END;
  return (
    <div class={`demand ${side}`}>
      <strong>
        {title} <code>{demand.layout}</code>
      </strong>
      <p class="chain mono">
        {demand.chain.toSpliced(CHAIN_END, skipped).map(({ id, name }, index) => (
          <>
            {index > 0 && (index === CHAIN_END && skipped > 0 ? ` → ${skipped} more → ` : " → ")}
            <Link to={inGraph(id, step)}>{name}</Link>
          </>
        ))}
      </p>
    </div>
  );
}
