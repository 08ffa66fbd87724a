import { useLayoutEffect, useRef, useState } from "preact/hooks";

/** A ref, and the width of its element: for charts whose text must not stretch. */
export function useWidth<Target extends Element>() {
  const ref = useRef<Target>(null);
  const [width, setWidth] = useState(800);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => entry && setWidth(entry.contentRect.width));
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return [ref, width] as const;
}
