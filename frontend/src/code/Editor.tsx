import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { type EditorState, StateEffect, StateField } from "@codemirror/state";
import {
  Decoration,
  type DecorationSet,
  EditorView,
  keymap,
  lineNumbers,
  placeholder,
  WidgetType,
} from "@codemirror/view";
import { render } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { Trouble } from "../api/client";
import { Failure } from "../ui/States";
import { codeSetup } from "./setup";

class Explanation extends WidgetType {
  constructor(readonly trouble: Trouble) {
    super();
  }

  toDOM() {
    const element = Object.assign(document.createElement("div"), { className: "explanation" });
    render(<Failure trouble={this.trouble} />, element);
    return element;
  }
}

/** The text that `trouble` is about, and the end of its line. */
function place(state: EditorState, { line = 1, column = 1, length = 1 }: Trouble) {
  const { from: start, to: end } = state.doc.line(Math.min(line ?? 1, state.doc.lines));
  const from = Math.max(start, Math.min(start + column - 1, end - 1));
  return { from, to: Math.min(from + length, end), end };
}

const setTrouble = StateEffect.define<Trouble | undefined>();

const troubleField = StateField.define<DecorationSet>({
  create: () => Decoration.none,
  provide: (field) => EditorView.decorations.from(field),
  update(decorations, { effects, changes, state }) {
    const effect = effects.find((each) => each.is(setTrouble));
    if (!effect) return decorations.map(changes);
    if (!effect.value?.line) return Decoration.none;
    const { from, to, end } = place(state, effect.value);
    const widget = Decoration.widget({
      widget: new Explanation(effect.value),
      block: true,
      side: 1,
    });
    const underline = to > from ? [Decoration.mark({ class: "underlined" }).range(from, to)] : [];
    return Decoration.set([...underline, widget.range(end)]);
  },
});

interface Props {
  initial: string;
  trouble?: Trouble;
  onChange: (text: string) => void;
}

export function Editor({ initial, trouble, onChange }: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView>(null);
  const typed = useRef(false);

  useLayoutEffect(() => {
    const created = new EditorView({
      parent: parent.current ?? undefined,
      doc: initial,
      extensions: [
        codeSetup("hlo", "HLO text"),
        lineNumbers(),
        history(),
        keymap.of([{ key: "Mod-Enter", run: () => true }, ...defaultKeymap, ...historyKeymap]),
        placeholder("Paste or type HLO. A log, a Markdown page or StableHLO will do too."),
        EditorView.lineWrapping,
        troubleField,
        EditorView.updateListener.of(({ docChanged, state, transactions }) => {
          if (!docChanged) return;
          typed.current = !transactions.some((each) => each.isUserEvent("input.paste"));
          onChange(state.doc.toString());
        }),
      ],
    });
    view.current = created;
    created.focus();
    return () => created.destroy();
  }, [initial, onChange]);

  useLayoutEffect(() => {
    if (!view.current) return;
    const effects: StateEffect<unknown>[] = [setTrouble.of(trouble)];
    // Go to the fault, but never away from where the user is typing.
    if (trouble?.line && !typed.current) {
      const { from } = place(view.current.state, trouble);
      effects.push(EditorView.scrollIntoView(from, { y: "center" }));
    }
    view.current.dispatch({ effects });
  }, [trouble]);

  return <div class="code" ref={parent} />;
}
