import { download, withQuery } from "../api/client";
import type { Api } from "../api/types";
import { useData } from "../api/useData";
import type { Language } from "../code/setup";
import { Viewer } from "../code/Viewer";
import { bytes, count, duration } from "../format";
import { RowMajorButton } from "../inspector/Summary";
import { inGraph, route } from "../route";
import { SourceLink } from "../source/SourceLink";
import { attempt, lastStep, modulePath } from "../store";
import { measuredFigures } from "../time/measurement";
import { IconButton } from "../ui/Icon";
import { Link, Tabs, tabOf } from "../ui/Link";
import { Figures, Provenance } from "../ui/Parts";
import { Await, Empty, Loading } from "../ui/States";
import { Accesses } from "./Accesses";
import { Attention } from "./Attention";

const FORMS = {
  hlo: { title: "HLO", language: "hlo", suffix: "hlo" },
  llvm: { title: "LLVM IR", language: "llvm", suffix: "ll" },
  optimized: { title: "Optimised IR", language: "llvm", suffix: "opt.ll" },
  ptx: { title: "PTX", language: "ptx", suffix: "ptx" },
} satisfies Record<string, { title: string; language: Language; suffix: string }>;

interface Props {
  row: Api["KernelRow"];
  info: Api["ModuleInfo"];
  registers?: Api["Registers"];
  /** `row` is still that of the previous variant. */
  stale: boolean;
}

export function KernelDetail({ row, info, registers, stale }: Props) {
  const { variant } = info;
  const isOwn = info.compiler === "hloscope";
  const notes = useData<Api["TilingNotes"] | null>(
    isOwn && !stale ? modulePath(`kernels/${row.id}/tiling`) : undefined,
  );
  const tiling = notes.loading ? undefined : notes.data;
  const isPending = stale || notes.loading;
  const isAttention = isOwn && row.emitter === "attention";
  // The picture comes first where a tile is at stake.
  const tabs: Record<string, string> = {
    ...((tiling?.can_tile || isAttention) && { tiles: "Tiles" }),
    ...Object.fromEntries(row.forms.map((form) => [form, FORMS[form].title])),
    ...(tiling && { tiles: "Tiles" }),
  };
  const tab = tabOf(tabs, route.value.tab);
  const form = tab in FORMS ? (tab as keyof typeof FORMS) : "hlo";
  const path = withQuery(modulePath(`kernels/${row.id}/code`), { form });
  const code = useData<string>(tab === "tiles" || isPending ? undefined : path);
  const spills = registers?.spilled_bytes ? `, ${bytes(registers.spilled_bytes)} spilled` : "";

  return (
    <section class="column kernel" aria-label="Kernel">
      <header class="padded">
        <div class="row">
          <h2 class="mono">{row.name}</h2>
          <span class="chip">{row.emitter}</span>
          <span class="mono muted clipped">{row.shape}</span>
          <span class="spacer" />
          <SourceLink source={row.source} kernel={row.id} />
          <Link to={inGraph(row.id, lastStep.value)}>Show in the graph</Link>
        </div>
        <p class="muted">
          {row.plan} {!isOwn && <Provenance of={row.provenance} />}
        </p>
        <Figures
          figures={{
            Reads: bytes(row.bytes_read),
            Writes: bytes(row.bytes_written),
            "Est. time":
              row.seconds !== null ? duration(row.seconds) : isOwn ? "unknown" : undefined,
            ...measuredFigures(row),
            Operations: !isOwn && row.operations ? count(row.operations) : undefined,
            Calls: row.calls === 1 ? undefined : row.calls === null ? "unknown" : count(row.calls),
            // XLA records only what a launch asks for, not the arrays that the code declares.
            [isOwn ? "Shared" : "Dynamic shared"]: row.shared_bytes
              ? bytes(row.shared_bytes)
              : undefined,
            Registers: registers && `${registers.registers}${spills}`,
          }}
        />
        {!!tiling?.row_major.length && (
          <p>
            This kernel has no tile while its result is column-major. JAX can print a result so, as
            for <code>x.T * 2</code>, yet asks for row-major when it compiles.{" "}
            <RowMajorButton layouts={tiling.row_major} />
          </p>
        )}
      </header>
      <div class="toolbar">
        <Tabs label="Form" tabs={tabs} current={tab} to={(tab) => ({ tab })} />
        <span class="spacer" />
        {!isOwn && form !== "hlo" && <Provenance of="recorded by XLA" />}
        <IconButton
          icon="download"
          label={form === "hlo" ? "Download as a runnable module" : "Download this code"}
          onClick={() => attempt(download(path, `${row.name}.${FORMS[form].suffix}`))}
        />
      </div>
      {isPending ? (
        <Loading what="Compiling" />
      ) : isAttention && tab === "tiles" ? (
        <Attention kernel={row.id} />
      ) : tiling && tab === "tiles" ? (
        <Accesses row={row} tiling={tiling} variant={variant} />
      ) : (
        <Await resource={code} what="Generating code">
          {(text) =>
            text ? (
              <Viewer label={tabs[tab] ?? ""} language={FORMS[form].language} text={text} />
            ) : (
              <Empty>
                {row.is_library_call
                  ? "This is a call to a library, so it has no code of its own."
                  : isOwn
                    ? "There is no such code."
                    : "XLA dumped no such code for it."}
              </Empty>
            )
          }
        </Await>
      )}
    </section>
  );
}
