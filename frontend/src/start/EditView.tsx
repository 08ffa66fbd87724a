import { useEffect, useState } from "preact/hooks";
import { fetchData, posting, type Trouble, troubleOf } from "../api/client";
import type { Api } from "../api/types";
import { Editor } from "../code/Editor";
import { Canvas } from "../graph/Canvas";
import { TotalFigures } from "../inspector/Summary";
import { Empty, Failure } from "../ui/States";
import { useKeys } from "../ui/useKeys";
import { upload } from "./files";
import { open } from "./opening";

const PAUSE_MS = 250;

/** The editor, beside what the text compiles to as one types. */
export function EditView({ name, initial }: { name: string; initial: string }) {
  const [text, setText] = useState(initial);
  const [outcome, setOutcome] = useState<{ preview?: Api["Preview"]; trouble?: Trouble }>({});
  const [busy, setBusy] = useState(false);
  const blank = !text.trim();

  useEffect(() => {
    setBusy(!blank);
    if (blank) return setOutcome({});
    const abort = new AbortController();
    const compile = async () => {
      const next = await fetchData<Api["Preview"]>("preview", posting({ text }, abort.signal)).then(
        (preview) => ({ preview, trouble: undefined }),
        (error) => ({ trouble: troubleOf(error) }),
      );
      if (abort.signal.aborted) return;
      setOutcome((last) => ({ ...last, ...next }));
      setBusy(false);
    };
    const timer = setTimeout(compile, PAUSE_MS);
    return () => {
      clearTimeout(timer);
      abort.abort();
    };
  }, [text, blank]);

  const explore = () => blank || open(name, upload(name, text));
  useKeys({ "Mod+Enter": explore });

  const { preview, trouble } = outcome;
  return (
    <main class="split edit">
      <div class="column">
        <div class="toolbar">
          <span class="mono clipped">{name}</span>
          <span class="muted" role="status">
            {busy ? "Compiling…" : trouble ? "Does not compile" : preview && "Compiles"}
          </span>
          <span class="spacer" />
          <button type="button" class="primary" disabled={blank} onClick={explore}>
            Explore <kbd>Ctrl ↵</kbd>
          </button>
        </div>
        {trouble && !trouble.line && <Failure trouble={trouble} />}
        <Editor initial={initial} trouble={trouble} onChange={setText} />
      </div>
      <div class="column" aria-busy={busy || !!trouble}>
        {preview ? (
          <>
            <div class="padded">
              <TotalFigures totals={preview.totals} />
            </div>
            <Canvas graph={preview.graph} />
          </>
        ) : (
          <Empty>What the text compiles to appears here as you type.</Empty>
        )}
      </div>
    </main>
  );
}
