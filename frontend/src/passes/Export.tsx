import { download } from "../api/client";
import { route } from "../route";
import { attempt, timeline } from "../store";
import { Icon } from "../ui/Icon";
import { graphPath, stepPath } from "./paths";

export function Export({ name }: { name: string }) {
  const step = timeline.value.steps[route.value.step ?? 0]?.name ?? "input";
  const forms = [
    ["hlo", "The module as HLO", stepPath("hlo")],
    ["svg", "This graph as SVG", graphPath("svg")],
    ["dot", "This graph as DOT", graphPath("dot")],
  ] as const;
  return (
    <>
      <button
        type="button"
        class="quiet square export"
        popoverTarget="export"
        aria-label="Export"
        title="Export"
      >
        <Icon name="download" />
      </button>
      <div id="export" popover="auto" class="menu">
        {forms.map(([suffix, title, path]) => (
          <button
            type="button"
            class="quiet"
            popoverTarget="export"
            onClick={() => attempt(download(path, `${name}.${step}.${suffix}`))}
          >
            {title}
          </button>
        ))}
      </div>
    </>
  );
}
