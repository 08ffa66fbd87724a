import { withQuery } from "../api/client";
import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { count } from "../format";
import { route } from "../route";
import { modulePath } from "../store";
import { Tabs } from "../ui/Link";
import { Section } from "../ui/Parts";
import { Await } from "../ui/States";
import { Table } from "../ui/Table";
import "./compare.css";

const CLONES = { exact: "Exact clone", plain: "Plain clone" };
const OUTCOMES = {
  identical: ["added", "= identical"],
  reordered: ["changed", "~ same graph, other order"],
  different: ["removed", "≠ different"],
} as const;

export function CompareView() {
  const { plain } = route.value;
  const resource = useData<Api["Comparison"]>(withQuery(modulePath("comparison"), { plain }));
  return (
    <main class="column">
      <div class="toolbar">
        <Tabs
          label="Clone"
          tabs={CLONES}
          current={plain ? "plain" : "exact"}
          to={(key) => ({ plain: key === "plain" })}
        />
        <span class="muted">
          {plain
            ? "Rebuilds each graph from its root, so users and control edges come in another order."
            : "Keeps the order of computations, instructions, users and control edges."}
        </span>
      </div>
      <Await resource={resource} what="Compiling the module and its clone">
        {({ verdict, rows, orders, changed_orders }) => (
          <div class="scrolling sheet compare">
            <h2>{verdict}</h2>
            <Table
              label="Fingerprints"
              rows={rows}
              columns={[
                { title: "After", cell: (row) => row.name },
                { title: "The module’s fingerprint", cell: (row) => <code>{row.left}</code> },
                { title: "The clone’s", cell: (row) => <code>{row.right}</code> },
                {
                  title: "Outcome",
                  cell: (row) => (
                    <span class={`chip ${OUTCOMES[row.outcome][0]}`}>
                      {OUTCOMES[row.outcome][1]}
                    </span>
                  ),
                },
              ]}
            />
            {plain && (
              <Section
                title="Orders that the plain clone changes"
                aside={count(changed_orders, "list")}
              >
                <ul class="entries">
                  {orders.map(({ what, before, after }) => (
                    <li>
                      {what}
                      <p class="mono line-removed"> {before}</p>
                      <p class="mono line-added"> {after}</p>
                    </li>
                  ))}
                </ul>
                {!orders.length && <p class="muted">None: the module is already in that order.</p>}
              </Section>
            )}
          </div>
        )}
      </Await>
    </main>
  );
}
