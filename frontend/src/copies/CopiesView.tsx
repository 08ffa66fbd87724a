import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { bytes, count } from "../format";
import { CopyReason } from "../inspector/CopyReason";
import { go, inGraph, revealing, route } from "../route";
import { SourceLink } from "../source/SourceLink";
import { modulePath, waitingFor } from "../store";
import { measuredColumn, useMeasurement } from "../time/measurement";
import { Link } from "../ui/Link";
import { Bar, Provenance } from "../ui/Parts";
import { Await, Empty } from "../ui/States";
import { Table } from "../ui/Table";
import "./copies.css";

type Copy = Api["Copy"];

const cost = (copy: Copy) => (copy.bytes ?? 0) * (copy.trips ?? 1);

export function CopiesView({ info }: { info: Api["ModuleInfo"] }) {
  const isXla = info.compiler === "xla";
  const summary = useData<Api["Summary"]>(isXla ? modulePath("summary") : undefined).data;
  const caveats = summary?.totals.caveats.join(" ");
  return (
    <Await resource={useData<Copy[]>(modulePath("copies"))} what={waitingFor("Tracing copies")}>
      {(copies) =>
        copies.length ? (
          <Copies copies={copies} info={info} caveats={caveats} />
        ) : (
          <Empty>{caveats ? `No copy is seen. ${caveats}` : "There is no copy."}</Empty>
        )
      }
    </Await>
  );
}

interface Props {
  copies: Copy[];
  info: Api["ModuleInfo"];
  caveats?: string;
}

function Copies({ copies, info, caveats }: Props) {
  const measurement = useMeasurement();
  const costliest = copies.reduce((most, copy) => (cost(copy) > cost(most) ? copy : most));
  const current = copies.find((copy) => copy.id === route.value.selected) ?? costliest;
  return (
    <main class="split copies">
      <div class="column">
        <div class="toolbar">
          <strong>{count(copies.length, "copy", "copies")}</strong>
          <Provenance of={info.provenance} />
          {caveats && (
            <span class="muted clipped" title={caveats}>
              {caveats}
            </span>
          )}
        </div>
        <div class="scrolling">
          <Table
            label="Copies"
            rows={copies}
            key={!measurement}
            sortedBy={measurement ? "Measured" : "In a run"}
            isSelected={(copy) => copy === current}
            onSelect={(copy) => go(revealing(copy.id))}
            columns={[
              copies.some((copy) => copy.source) && {
                title: "Line",
                sortBy: (copy) => copy.source ?? "",
                cell: (copy) => <SourceLink source={copy.source} />,
              },
              {
                title: "Copy",
                sortBy: (copy) => copy.name,
                cell: (copy) => (
                  <Link
                    to={revealing(copy.id)}
                    class="mono clipped"
                    title={`in ${copy.computation}`}
                  >
                    {copy.name}
                  </Link>
                ),
              },
              { title: "Kind", sortBy: (copy) => copy.kind, cell: (copy) => copy.kind },
              {
                title: "Added by",
                minor: true,
                sortBy: (copy) => copy.author,
                cell: (copy) => copy.author || "–",
              },
              { title: "Shape", cell: (copy) => <span class="mono clipped">{copy.shape}</span> },
              {
                title: "Times",
                numeric: true,
                sortBy: (copy) => copy.trips ?? 0,
                cell: (copy) => (copy.trips === null ? "?" : count(copy.trips)),
              },
              {
                title: "In a run",
                numeric: true,
                sortBy: cost,
                cell: (copy) => (
                  <Bar share={cost(copy) / (cost(costliest) || 1)}>
                    {bytes(copy.bytes && cost(copy))}
                  </Bar>
                ),
              },
              measuredColumn(measurement),
            ]}
          />
        </div>
      </div>
      <aside class="inspector" aria-label="Inspector">
        <CopyReason copy={current} />
        <Link to={inGraph(current.id, current.step)}>Show in the graph</Link>
      </aside>
    </main>
  );
}
