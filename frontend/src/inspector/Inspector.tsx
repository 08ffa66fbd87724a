import type { Api, Variant } from "../api/types";
import type { Resource } from "../api/useData";
import { bytes, count } from "../format";
import { NO_PLACE, revealing, route, stepping } from "../route";
import { compiled } from "../store";
import { IconButton } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Section } from "../ui/Parts";
import { Await, Prose } from "../ui/States";
import { CopyReason } from "./CopyReason";
import { LayoutPicture } from "./LayoutPicture";
import { PROVENANCE } from "./StepNote";
import "./inspector.css";

interface Props {
  inspection: Resource<Api["Inspection"]>;
  variant: Variant;
  onClose: () => void;
}

export function Inspector({ inspection, variant, onClose }: Props) {
  return (
    <Await resource={inspection} what="Looking it up">
      {(it) => (
        <>
          <header class="subject">
            <h2 class="mono clipped">{it.name}</h2>
            <span class="chip">{it.opcode}</span>
            <IconButton icon="close" label="Deselect (Esc)" onClick={onClose} />
            <p class="mono">
              {it.shape} <span class="muted">{bytes(it.bytes)}</span>
            </p>
            {!it.computation && <p class="muted">Not in the module at this step.</p>}
            <Shortcuts it={it} />
          </header>
          {it.copies.map((copy) => (
            <CopyReason key={copy.id} copy={copy} variant={variant} />
          ))}
          {it.array && it.array.dims.length > 1 && (
            <Section title="Layout">
              <LayoutPicture array={it.array} />
            </Section>
          )}
          {it.computation && (
            <Section title="Instruction" aside={`in ${it.computation}`}>
              <pre>{it.text}</pre>
            </Section>
          )}
          <Neighbours title="Operands" list={it.operands} />
          <Neighbours title="Users" list={it.users} />
          <History events={it.history} />
          <Origins it={it} />
        </>
      )}
    </Await>
  );
}

function Shortcuts({ it }: { it: Api["Inspection"] }) {
  return (
    <p class="shortcuts">
      {it.fusion && <Link to={revealing(it.fusion.id)}>In {it.fusion.name}</Link>}
      {it.callees.map((name) => (
        <Link
          to={{ ...NO_PLACE, computation: name, focus: undefined, near: false, tab: undefined }}
        >
          Open {name}
        </Link>
      ))}
      {it.computes && compiled.value && (
        <Link to={{ view: "kernels", tab: undefined }}>Show its kernel</Link>
      )}
    </p>
  );
}

function Neighbours({ title, list }: { title: string; list: Api["Neighbours"] }) {
  if (!list.total) return null;
  const rest = list.total - list.first.length;
  return (
    <Section title={title} aside={rest > 0 && `${list.first.length} of ${count(list.total)}`}>
      <ul class="neighbours">
        {list.first.map(({ id, name, shape }) => (
          <li>
            <Link to={revealing(id)} class="mono clipped">
              {name}
            </Link>
            <span class="mono muted clipped">{shape}</span>
            <Link to={{ other: id }} title={`Is it fused with ${name}, and why?`}>
              fused?
            </Link>
          </li>
        ))}
      </ul>
    </Section>
  );
}

function History({ events }: { events: Api["Event"][] }) {
  if (!events.length) return null;
  const { selected } = route.value;
  return (
    <Section title="History" aside={PROVENANCE}>
      <ol class="entries">
        {events.map(({ step, step_name, verb, decision }) => (
          <li>
            <Link to={{ ...stepping(step, decision.number), selected, focus: selected }}>
              {step_name}
            </Link>{" "}
            <span class="muted">
              {verb} · {decision.rule.replaceAll("_", " ")}
            </span>
            <p>
              <Prose text={decision.why} />
            </p>
          </li>
        ))}
      </ol>
    </Section>
  );
}

function Origins({ it }: { it: Api["Inspection"] }) {
  if (!(it.op_name || it.sources.length || it.line)) return null;
  return (
    <Section title="Source" aside={it.line && `line ${count(it.line)} of the HLO`}>
      {it.op_name && <p class="mono muted">{it.op_name}</p>}
      <ul class="mono">
        {it.sources.map((source) => (
          <li>{source}</li>
        ))}
      </ul>
      {!(it.op_name || it.sources.length) && <p class="muted">It carries no metadata.</p>}
    </Section>
  );
}
