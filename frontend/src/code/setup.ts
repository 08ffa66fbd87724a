// What every text pane has in common: highlighting, line numbers and search.
import { HighlightStyle, StreamLanguage, syntaxHighlighting } from "@codemirror/language";
import { highlightSelectionMatches, search, searchKeymap } from "@codemirror/search";
import type { Extension } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import "./code.css";

export type Language = "hlo" | "llvm" | "ptx";
type Rules = [RegExp, string | null][];

const STRING: Rules[0] = [/^"(?:[^"\\]|\\.)*"/, "string"];
const NUMBER: Rules[0] = [/^-?(?:0[xfd][\dA-Fa-f]+|\d[\d.]*(?:e[+-]?\d+)?|inf\b|nan\b)/, "number"];

// The first rule that matches wins.
const RULES: Record<Language, Rules> = {
  hlo: [
    [/^(?:\/\/.*|\/\*.*?\*\/|metadata=\{(?:"[^"]*"|[^}])*\})/, "comment"],
    STRING,
    [/^(?:HloModule|ENTRY|ROOT)\b/, "keyword"],
    [/^[a-z]\w*\[[\d,<=? ]*\](?:\{[^}]*\})?/, "typeName"],
    [/^[a-z][\w-]*(?=\()/, "operator"],
    [/^[\w-]+(?==)/, "propertyName"],
    NUMBER,
    [/^[%\w][\w.-]*/, null],
  ],
  llvm: [
    [/^(?:;.*|![\w.]+|#\d+)/, "comment"],
    [/^[%@](?:"[^"]*"|[\w.$-]+)/, null],
    STRING,
    [/^(?:i\d+|half|bfloat|float|double|ptr|void|label)\b/, "typeName"],
    [/^[\w.]+:/, "keyword"],
    NUMBER,
    [/^[a-z_]\w*/, "operator"],
  ],
  ptx: [
    [/^\/\/.*/, "comment"],
    STRING,
    [/^\$\w+:?/, "keyword"],
    [/^%[\w.]+/, null],
    [/^\.\w+/, "typeName"],
    NUMBER,
    [/^[a-z]+(?=[.\s;])/, "operator"],
    [/^\w+/, null],
  ],
};

const style = HighlightStyle.define([
  { tag: tags.comment, color: "var(--faint)" },
  { tag: tags.keyword, color: "var(--rose)" },
  { tag: tags.typeName, color: "var(--teal)" },
  { tag: tags.operator, color: "var(--accent)" },
  { tag: tags.propertyName, color: "var(--muted)" },
  { tag: [tags.number, tags.string], color: "var(--orange)" },
]);

export function codeSetup(language: Language, label: string): Extension {
  const tokens = StreamLanguage.define({
    token(stream) {
      for (const [pattern, name] of RULES[language]) if (stream.match(pattern)) return name;
      stream.next();
      return null;
    },
  });
  return [
    tokens,
    syntaxHighlighting(style),
    search({ top: true }),
    highlightSelectionMatches(),
    keymap.of(searchKeymap),
    EditorView.contentAttributes.of({ "aria-label": label }),
  ];
}
