import { withQuery } from "../api/client";
import type { Api, Variant } from "../api/types";
import { useData } from "../api/useData";
import { without } from "../compiling";
import { duration } from "../format";
import { type Route, revealing } from "../route";
import { modulePath, recompile } from "../store";
import { IconButton } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Bar, Provenance, Section } from "../ui/Parts";
import { Await, Prose } from "../ui/States";
import { TotalsChange } from "./Summary";

interface Props {
  one: number;
  other: number;
  variant: Variant;
  onClose: () => void;
}

/** Are two instructions in one kernel, and why? */
export function FusionQuestion({ one, other, variant, onClose }: Props) {
  const verdict = useData<Api["FusionAnswer"]>(withQuery(modulePath("fusion"), { one, other }));

  return (
    <Await resource={verdict} what="Asking the fusion pass">
      {({
        producer,
        consumer,
        fused,
        why,
        fused_seconds,
        unfused_seconds,
        pair,
        provenance,
        inference,
      }) => (
        <>
          <header class="subject">
            <h2>{fused === null ? "Not known" : fused ? "One kernel" : "Not one kernel"}</h2>
            <span />
            <IconButton icon="close" label="Deselect (Esc)" onClick={onClose} />
            <p class="mono">
              <Link to={revealing(producer.id)}>{producer.name}</Link> →{" "}
              <Link to={revealing(consumer.id)}>{consumer.name}</Link>
            </p>
          </header>
          <Section title="Why" aside={<Provenance of={provenance} />}>
            <p>
              <Prose text={why} />
            </p>
          </Section>
          {fused_seconds !== null && unfused_seconds !== null && (
            <Section title="Estimated time" aside={<Provenance of={provenance} />}>
              <Estimates times={{ Apart: unfused_seconds, Fused: fused_seconds }} />
            </Section>
          )}
          {inference && (
            <Section title="What that means" aside={<Provenance of="inferred from XLA's dump" />}>
              <p>{inference}</p>
            </Section>
          )}
          {pair && !verdict.loading && (
            <Overrule
              pair={pair}
              fused={!!fused}
              variant={variant}
              asked={{ selected: producer.id, other: consumer.id }}
            />
          )}
        </>
      )}
    </Await>
  );
}

type Pair = [string, string];

interface OverruleProps {
  pair: Pair;
  fused: boolean;
  variant: Variant;
  asked: Route;
}

/** Takes back the user's own choice where that is the cause, and otherwise makes one. */
function Overrule({ pair, fused, variant, asked }: OverruleProps) {
  const [cause, remedy] = fused
    ? (["forced_fusions", "forbidden_fusions"] as const)
    : (["forbidden_fusions", "forced_fusions"] as const);
  const isOwnChoice = without(variant[cause], pair).length < variant[cause].length;
  const [undo, overrule] = fused
    ? ["Stop forcing this fusion", "Forbid this fusion"]
    : ["Allow this fusion", "Force this fusion"];
  const changes = (latest: Variant) =>
    isOwnChoice
      ? { [cause]: without(latest[cause], pair) }
      : { [remedy]: [...without(latest[remedy], pair), pair] };
  return (
    <>
      <button type="button" class="primary" onClick={() => recompile(changes, asked)}>
        {isOwnChoice ? undo : overrule}
      </button>
      {!(fused || isOwnChoice) && <IfForced pair={pair} />}
    </>
  );
}

function IfForced({ pair: [producer, consumer] }: { pair: Pair }) {
  const now = useData<Api["Summary"]>(modulePath("summary")).data;
  const then = useData<Api["Totals"]>(
    withQuery(modulePath("fusion/forced"), { producer, consumer }),
  );
  return (
    <Section title="The whole module, if forced">
      <Await resource={then} what="Compiling">
        {(totals) => <div>{now && <TotalsChange before={now.totals} after={totals} />}</div>}
      </Await>
    </Section>
  );
}

function Estimates({ times }: { times: Record<string, number> }) {
  const longest = Math.max(...Object.values(times));
  return (
    <dl class="estimates">
      {Object.entries(times).map(([label, seconds]) => (
        <>
          <dt>{label}</dt>
          <dd>
            <Bar share={seconds / longest}>{duration(seconds)}</Bar>
          </dd>
        </>
      ))}
    </dl>
  );
}
