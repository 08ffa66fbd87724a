// Sets XLA's flags, with completion of their names.
import { useState } from "preact/hooks";
import type { Api } from "../api/types";
import { useData } from "../api/useData";
import { recompile } from "../store";

/** As in XLA_FLAGS, there may be several, with dashes, and a bare name means true. */
function flagsIn(text: string): string[] {
  return text
    .trim()
    .split(/\s+(?=--|xla_)/)
    .map((flag) => flag.replace(/^--/, ""))
    .map((flag) => (flag.includes("=") ? flag : `${flag}=true`));
}

function nameOf(flag: string): string | undefined {
  return flag.split("=")[0];
}

/** A switch completes to the value that changes something. */
function completion(flag: Api["XlaFlag"]): string {
  const opposite = { true: "false", false: "true" }[flag.default];
  return `${flag.name}=${opposite ?? ""}`;
}

export function FlagBox() {
  const [text, setText] = useState("");
  // XLA has to be started to list them.
  const [wasFocused, setFocused] = useState(false);
  const known = useData<Api["XlaFlag"][]>(wasFocused ? "xla/flags" : undefined).data;
  const submit = (event: Event) => {
    event.preventDefault();
    if (!text.trim()) return;
    recompile(({ xla_flags }) => {
      const byName = new Map([...xla_flags, ...flagsIn(text)].map((flag) => [nameOf(flag), flag]));
      return { xla_flags: [...byName.values()] };
    });
  };
  return (
    <form class="flags" onSubmit={submit}>
      <input
        class="mono"
        list="xla-flags"
        aria-label="XLA flag"
        placeholder="Set a flag: NAME=VALUE ↵"
        autocomplete="off"
        spellcheck={false}
        value={text}
        onFocus={() => setFocused(true)}
        onInput={(event) => setText(event.currentTarget.value)}
      />
      <datalist id="xla-flags">
        {known?.map((flag) => (
          <option value={completion(flag)}>{flag.default && `default: ${flag.default}`}</option>
        ))}
      </datalist>
    </form>
  );
}
