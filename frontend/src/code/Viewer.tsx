import { Compartment, EditorState } from "@codemirror/state";
import { Decoration, EditorView, lineNumbers } from "@codemirror/view";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Mark } from "../api/types";
import { codeSetup, type Language } from "./setup";

interface Props {
  label: string;
  language: Language;
  text: string;
  /** For each line. */
  marks?: Mark[];
  /** Lines count from 0 here. */
  selectedLine?: number;
  onLine?: (line: number) => void;
}

const selection = new Compartment();

function lineClasses(state: EditorState, classes: [number, string][]) {
  const ranges = classes.map(([line, name]) =>
    Decoration.line({ class: name }).range(state.doc.line(line + 1).from),
  );
  return EditorView.decorations.of(Decoration.set(ranges));
}

/** Read-only text, which stays quick at any length. */
export function Viewer({ label, language, text, marks, selectedLine, onLine }: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const onLatestLine = useRef(onLine);
  onLatestLine.current = onLine;

  useLayoutEffect(() => {
    const plain = EditorState.create({ doc: text });
    const marked = (marks ?? []).flatMap((mark, line): [number, string][] =>
      mark ? [[line, `line-${mark}`]] : [],
    );
    const start = plain.doc.line((marked[0]?.[0] ?? 0) + 1).from;
    const created = new EditorView({
      parent: parent.current ?? undefined,
      doc: plain.doc,
      scrollTo: EditorView.scrollIntoView(start, { y: "center" }),
      extensions: [
        codeSetup(language, label),
        marks ? [] : lineNumbers(),
        EditorState.readOnly.of(true),
        lineClasses(plain, marked),
        selection.of([]),
        EditorView.updateListener.of(({ state, transactions }) => {
          if (transactions.some((each) => each.isUserEvent("select"))) {
            onLatestLine.current?.(state.doc.lineAt(state.selection.main.head).number - 1);
          }
        }),
      ],
    });
    view.current = created;
    return () => created.destroy();
  }, [text, marks, language, label]);

  useLayoutEffect(() => {
    const state = view.current?.state;
    if (!state) return;
    const chosen = selectedLine === undefined ? [] : [selectedLine];
    const classes = chosen.map((line): [number, string] => [line, "line-selected"]);
    const scrolls = chosen
      .filter(() => !view.current?.hasFocus)
      .map((line) => EditorView.scrollIntoView(state.doc.line(line + 1).from, { y: "center" }));
    view.current?.dispatch({
      effects: [selection.reconfigure(lineClasses(state, classes)), ...scrolls],
    });
  }, [selectedLine, text, marks]);

  return <div class={marks ? "code marked" : "code"} ref={parent} />;
}
