import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { bytes, count, duration } from "../format";
import { copiesText } from "../inspector/Summary";
import { TimeChanges } from "../time/TimeChanges";
import { Link } from "../ui/Link";
import { Provenance, Section } from "../ui/Parts";
import { Await, Prose } from "../ui/States";
import { Table } from "../ui/Table";
import { opening, sidesPath } from "./paths";

const MEASURES = [
  { title: "Allocated", key: "allocated_bytes", text: bytes },
  { title: "Kernels", key: "kernels", text: (value: number) => count(value) },
  { title: "Copies", key: "copies", text: (value: number) => count(value) },
  { title: "Bytes moved", key: "bytes_moved", text: bytes },
  { title: "Collective bytes", key: "collective_bytes", text: bytes },
  { title: "Peak memory", key: "peak_bytes", text: bytes },
  { title: "Estimated time", key: "seconds", text: duration },
  { title: "Measured time", key: "measured_seconds", text: duration },
] as const;

export function Costs({ names }: { names: [string, string] }) {
  return (
    <Await resource={useData<Api["Costs"]>(sidesPath("/costs"))} what="Counting kernels and copies">
      {({ left, right, times, kernels, copies, collectives }) => (
        <div class="costs">
          <Section
            title="Results"
            aside={
              <>
                <Provenance of={left.provenance} />
                {left.provenance !== right.provenance && " against "}
                {left.provenance !== right.provenance && <Provenance of={right.provenance} />}
              </>
            }
          >
            <Table
              label="Totals"
              rows={MEASURES.filter(({ key }) =>
                key === "collective_bytes"
                  ? left.totals[key] || right.totals[key]
                  : (left.totals[key] ?? right.totals[key]) !== null,
              )}
              columns={[
                { title: "", cell: (measure) => measure.title },
                ...[left, right].map(({ totals }, side) => ({
                  title: names[side] ?? "",
                  numeric: true,
                  cell: ({ key, text }: (typeof MEASURES)[number]) => {
                    if (key === "copies") return copiesText(totals);
                    return totals[key] === null ? "unknown" : text(totals[key]);
                  },
                })),
                {
                  title: "Change",
                  numeric: true,
                  cell: ({ key, text }) =>
                    key === "copies" &&
                    (left.totals.hidden_copies || right.totals.hidden_copies) ? null : (
                      <Change from={left.totals[key]} to={right.totals[key]} text={text} />
                    ),
                },
              ]}
            />
            {left.hardware && right.hardware && left.hardware !== right.hardware && (
              <p>
                The left is compiled for {left.hardware}, and the right for {right.hardware}.
              </p>
            )}
            {(left.totals.devices !== 1 || right.totals.devices !== 1) && (
              <p>
                Figures are for one device: of {left.totals.devices ?? "an unknown number"} on the
                left, and of {right.totals.devices ?? "an unknown number"} on the right.
              </p>
            )}
            {[left, right].map(({ totals }, side) =>
              totals.notes.map((note) => (
                <p>
                  {side ? "Right" : "Left"}: {note}
                </p>
              )),
            )}
          </Section>
          {times && <TimeChanges title="Time by line" rows={times.lines} change={timeChange} />}
          {times && <TimeChanges title="Time by kernel" rows={times.kernels} change={timeChange} />}
          <CollectiveTallies rows={collectives} />
          <Tallies title="Kernels that differ" rows={kernels} />
          <Tallies title="Copies that differ" rows={copies} />
        </div>
      )}
    </Await>
  );
}

const timeChange = (from: number, to: number) => <Change from={from} to={to} text={duration} />;

interface ChangeProps {
  from: number | null;
  to: number | null;
  text: (value: number) => string;
}

/** Less is better in every measure. */
function Change({ from, to, text }: ChangeProps) {
  if (from === null || to === null) return null;
  if (Math.abs(to - from) <= 1e-12 * from) return <span class="muted">none</span>;
  return (
    <span class={to < from ? "chip added" : "chip removed"}>
      {to < from ? "−" : "+"}
      {text(Math.abs(to - from))}
    </span>
  );
}

function CollectiveTallies({ rows }: { rows: Api["CollectiveTally"][] }) {
  const [largest] = rows;
  if (!largest) return null;
  return (
    <Section title="Collectives that differ" aside={count(rows.length, "kind")}>
      <p>
        {rows.length > 1 && "The first: "}
        <Prose text={largest.why} />
      </p>
      <div class="tallies">
        <Table
          label="Collectives that differ"
          rows={rows}
          columns={[
            { title: "Line", cell: (row) => <code>{row.source}</code> },
            { title: "What", cell: (row) => row.what },
            { title: "Shape", cell: (row) => <code>{row.shape}</code> },
            { title: "Bytes each", numeric: true, cell: (row) => bytes(row.bytes) },
            { title: "Left", numeric: true, cell: (row) => count(row.left) },
            { title: "Right", numeric: true, cell: (row) => count(row.right) },
          ]}
        />
      </div>
    </Section>
  );
}

function Tallies({ title, rows }: { title: string; rows: Api["Tally"][] }) {
  if (!rows.length) return null;
  return (
    <Section title={title} aside={count(rows.length, "kind")}>
      <div class="tallies">
        <Table
          label={title}
          rows={rows}
          columns={[
            {
              title: "Such as",
              cell: ({ name, pair }) => (
                <code>
                  {pair === null ? name : <Link to={opening([-1, -1], pair)}>{name}</Link>}
                </code>
              ),
            },
            { title: "What", cell: (row) => row.what },
            { title: "Shape", cell: (row) => <code>{row.shape}</code> },
            { title: "Bytes each", numeric: true, cell: (row) => bytes(row.bytes) },
            { title: "Left", numeric: true, cell: (row) => count(row.left) },
            { title: "Right", numeric: true, cell: (row) => count(row.right) },
          ]}
        />
      </div>
    </Section>
  );
}
