import type { Api } from "../api/types";
import type { Resource } from "../api/useData";
import { Blocks } from "../collectives/Blocks";
import { InspectedCollective } from "../collectives/CollectiveReason";
import { useMesh } from "../collectives/MeshLine";
import { bytes, count } from "../format";
import { NO_PLACE, revealing, route, stepping } from "../route";
import { compiled, timeline } from "../store";
import { IconButton } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Provenance, Section } from "../ui/Parts";
import { Await, Loading, Prose } from "../ui/States";
import { CopyReason } from "./CopyReason";
import { LayoutPicture } from "./LayoutPicture";
import "./inspector.css";

interface Props {
  inspection: Resource<Api["Inspection"]>;
  info: Api["ModuleInfo"];
  onClose: () => void;
}

export function Inspector({ inspection, info, onClose }: Props) {
  const mesh = useMesh();
  return (
    <Await resource={inspection} what="Looking it up">
      {(it) => (
        <>
          <header class="subject">
            <h2 class="mono">{it.name}</h2>
            <span class="chip">{it.opcode}</span>
            <IconButton icon="close" label="Deselect (Esc)" onClick={onClose} />
            <p class="mono">
              {it.shape}{" "}
              <span class="muted">
                {bytes(it.bytes)}
                {it.padding_bytes > 0 && ` and ${bytes(it.padding_bytes)} of padding`}
              </span>
            </p>
            {it.stands_for && (
              <p class="muted">
                In the place of <code>{it.stands_for}</code>, which is not in the module at this
                step.
              </p>
            )}
            {!it.computation && (
              <p class="muted">
                {it.mark === "removed" ? "Removed" : "Not in the module"} at this step.
              </p>
            )}
            <Shortcuts it={it} />
          </header>
          {it.copies.map((copy) => (
            <CopyReason key={copy.id} copy={copy} />
          ))}
          {mesh && <InspectedCollective id={it.id} />}
          {mesh && <Blocks key={it.id} id={it.id} step={route.value.step ?? 0} />}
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
          <History it={it} info={info} />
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

function History({ it, info }: { it: Api["Inspection"]; info: Api["ModuleInfo"] }) {
  const { history: events, origin } = it;
  const { selected } = route.value;
  if (!(events.length || origin)) {
    return info.compiler === "xla" && !timeline.value.done ? <Loading what="Tracing it" /> : null;
  }
  return (
    <Section title="History" aside={<Provenance of={info.provenance} />}>
      {origin && <p class="verdict">{origin}</p>}
      <ol class="entries">
        {events.map(({ step, author, decision, verb, rule, why, provenance }) => (
          <li>
            <Link to={{ ...stepping(step, decision), selected, focus: selected }}>{author}</Link>{" "}
            <span class="muted">
              {verb}
              {info.compiler === "hloscope" && ` · ${rule.replaceAll("_", " ")}`}
            </span>{" "}
            {provenance !== info.provenance && <Provenance of={provenance} />}
            <p>
              <Prose text={why} />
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
