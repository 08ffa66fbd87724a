import { moduleId } from "../store";
import { Empty, Failure, Loading } from "../ui/States";
import { Report } from "./Report";
import { runs } from "./running";
import { Settings } from "./Settings";
import "./run.css";

export function RunView() {
  const { phase, cancel, report, compiledAs, trouble } = runs.value[moduleId.value ?? ""] ?? {};
  return (
    <main class="split run">
      <Settings busy={!!cancel} />
      <div class="column">
        {phase && (
          <div class="toolbar progress">
            <Loading what={phase} />
            <button type="button" onClick={cancel}>
              Cancel
            </button>
          </div>
        )}
        {trouble && <Failure trouble={trouble} />}
        {report && compiledAs && <Report report={report} module={compiledAs} />}
        {!(phase || trouble || report) && (
          <Empty>Choose a device and inputs, then press Run.</Empty>
        )}
      </div>
    </main>
  );
}
