import type { ComponentChildren } from "preact";
import { go, hrefOf, type Route } from "../route";

interface Props {
  to: Route;
  children: ComponentChildren;
  class?: string;
  title?: string;
  current?: boolean;
}

export function Link({ to, current, ...rest }: Props) {
  const onClick = (event: MouseEvent) => {
    event.stopPropagation();
    if (event.metaKey || event.ctrlKey || event.shiftKey) return;
    event.preventDefault();
    go(to);
  };
  return <a {...rest} href={hrefOf(to)} aria-current={current || undefined} onClick={onClick} />;
}

interface TabsProps {
  label: string;
  /** The first is the default. */
  tabs: Record<string, string>;
  current: string;
  to: (key: string) => Route;
  class?: string;
}

export function Tabs({ label, tabs, current, to, class: name = "segments" }: TabsProps) {
  return (
    <nav class={name} aria-label={label}>
      {Object.entries(tabs).map(([key, title]) => (
        <Link key={key} to={to(key)} current={key === current}>
          {title}
        </Link>
      ))}
    </nav>
  );
}

/** `key` if it is one of `tabs`, else the first of them. */
export function tabOf<Key extends string>(tabs: Record<Key, string>, key?: string): Key {
  return (key && Object.hasOwn(tabs, key) ? key : Object.keys(tabs)[0]) as Key;
}
