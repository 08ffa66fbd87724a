import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { count } from "../format";
import { decisionsPath } from "../passes/paths";
import { route } from "../route";
import { timeline } from "../store";
import { Section } from "../ui/Parts";
import { Prose } from "../ui/States";

export const PROVENANCE = "hloscope’s compiler";

/** What the current pass is for, or why it made the current decision. */
export function StepNote() {
  const { step = 0, decision } = route.value;
  const row = timeline.value.steps[step];
  const page = useData<Api["DecisionPage"]>(decision === undefined ? undefined : decisionsPath());
  const current = page.data?.rows.find((each) => each.number === decision);
  if (!row) return null;

  if (current) {
    const position = `${count(current.number + 1)} of ${count(row.applied + row.declined)}`;
    return (
      <Section title={`Decision ${position}`} aside={PROVENANCE}>
        <p class="verdict">
          {current.declined && <span class="chip removed">declined</span>}
          {current.rule.replaceAll("_", " ")}
        </p>
        <p>
          <Prose text={current.why} />
        </p>
      </Section>
    );
  }
  const declined = row.declined ? `, ${count(row.declined)} declined` : "";
  return (
    <Section title={row.name} aside={PROVENANCE}>
      <p>{row.summary}.</p>
      <p class="muted">
        {row.applied + row.declined
          ? `${count(row.applied, "decision")}${declined}. Press ↓ to step through.`
          : "It found nothing to do here."}
      </p>
    </Section>
  );
}
