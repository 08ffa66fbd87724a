import { useMemo } from "preact/hooks";
import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { Viewer } from "../code/Viewer";
import { go, revealing, route } from "../route";
import { Await, Empty } from "../ui/States";
import { stepPath } from "./paths";

export function TextPane({ diff, selected }: { diff: boolean; selected?: number }) {
  const resource = useData<Api["Listing"]>(stepPath("listing", { diff }));
  const text = useMemo(() => resource.data?.lines.join("\n") ?? "", [resource.data]);
  const { step, decision } = route.value;
  const what = decision === undefined ? "This pass" : "This decision";

  return (
    <Await resource={resource} what="Printing">
      {({ ids, marks }) => {
        if (!text) {
          return (
            <Empty>
              {step ? `${what} changed no instruction.` : "Nothing comes before the input."}
            </Empty>
          );
        }
        const line = selected === undefined ? -1 : ids.lastIndexOf(selected);
        const onLine = (line: number) => {
          const id = ids[line];
          if (typeof id === "number") go(revealing(id), "replace");
        };
        return (
          <Viewer
            label={diff ? "Diff" : "HLO text"}
            language="hlo"
            {...{ text, marks, onLine }}
            selectedLine={line < 0 ? undefined : line}
          />
        );
      }}
    </Await>
  );
}
