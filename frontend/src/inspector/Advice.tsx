// Remedies that XLA has compiled, with what each saves and the JAX lines that apply it.
import { useEffect, useState } from "preact/hooks";
import { fetchData, troubleOf } from "../api/client";
import type { Api } from "../api/types";
import type { Resource } from "../api/useData";
import { count } from "../format";
import { afresh } from "../route";
import { recompile } from "../store";
import { Section } from "../ui/Parts";
import { Await } from "../ui/States";
import { TotalsChange } from "./Summary";

const answers = new Map<string, Api["Advice"]>();

/** Unlike `useData`, it hangs up when the advice is no longer shown, which stops XLA. */
function useAdvice(id: string): Resource<Api["Advice"]> {
  const [state, setState] = useState({ data: answers.get(id) } as Resource<Api["Advice"]>);
  useEffect(() => {
    if (answers.has(id)) return;
    const request = new AbortController();
    fetchData<Api["Advice"]>(`modules/${id}/advice`, { signal: request.signal }).then(
      (data) => {
        answers.set(id, data);
        setState({ data, loading: false });
      },
      (error) => request.signal.aborted || setState({ trouble: troubleOf(error), loading: false }),
    );
    return () => request.abort();
  }, [id]);
  return state;
}

export function Advice({ id }: { id: string }) {
  return (
    <Section title="Advice" aside="tried with XLA">
      <Await resource={useAdvice(id)} what="Trying donations and other layouts">
        {({ remedies, tried, obstacle }) =>
          remedies.length ? (
            <ul class="entries">
              {remedies.map((remedy) => (
                <Remedy remedy={remedy} />
              ))}
            </ul>
          ) : (
            <p class="muted">
              {obstacle
                ? `None could be tried. ${obstacle}`
                : tried
                  ? `XLA compiled ${count(tried, "candidate")}, and saved nothing.`
                  : "There is no donation or other layout to try."}
            </p>
          )
        }
      </Await>
    </Section>
  );
}

function Remedy({ remedy }: { remedy: Api["Remedy"] }) {
  const open = () => recompile(remedy.variant, afresh());
  return (
    <li class="remedy">
      <strong>{remedy.title}</strong>
      <TotalsChange before={remedy.before} after={remedy.after} />
      {remedy.worse.length > 0 && <p>It costs more {remedy.worse.join(" and ")}.</p>}
      {remedy.jax && <pre>{remedy.jax}</pre>}
      <p class="muted">{remedy.caveat}</p>
      <button type="button" aria-label={`Open: ${remedy.title}`} onClick={open}>
        Open
      </button>
    </li>
  );
}
