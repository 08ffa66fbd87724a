import { type ScaleLinear, scaleLinear } from "d3-scale";
import type { Api } from "../api/types";
import { bytes, count } from "../format";
import { go, inGraph, route } from "../route";
import { lastStep } from "../store";
import { useWidth } from "../ui/useWidth";

type Scale = ScaleLinear<number, number>;
type Sample = Api["Sample"];

const LEFT = 62;
const HEIGHT = 200;

export const made = (at: Sample) => at.results + at.temporaries;

/** From the top of the stack down, each with the bytes up to its own top. */
const LAYERS: [string, string, (sample: Sample) => number][] = [
  ["temporaries", "temporaries", (at) => at.given + made(at)],
  ["results", "results", (at) => at.given + at.results],
  ["given", "parameters and constants", (at) => at.given],
];

function scales(memory: Api["Memory"], width: number, top: number): [Scale, Scale] {
  return [
    scaleLinear([0, memory.moments], [LEFT, width]),
    scaleLinear([0, top || 1], [HEIGHT, 16]),
  ];
}

function ByteAxis({ y, width }: { y: Scale; width: number }) {
  const [, top = 1] = y.domain();
  const step = Math.max(1, 2 ** Math.ceil(Math.log2(top / 5)));
  const ticks = Array.from({ length: Math.floor(top / step) + 1 }, (_, index) => index * step);
  return (
    <>
      {ticks.map((tick) => (
        <g transform={`translate(0,${y(tick)})`}>
          <path class="grid" d={`M${LEFT} 0H${width}`} />
          <text x={LEFT - 8} y={4} text-anchor="end">
            {bytes(tick)}
          </text>
        </g>
      ))}
    </>
  );
}

interface Props {
  memory: Api["Memory"];
  moment: number;
}

export function LiveChart({
  memory,
  moment,
  given,
  onMoment,
}: Props & { given: boolean; onMoment: (at: number) => void }) {
  const [ref, width] = useWidth<SVGSVGElement>();
  const { moments } = memory;
  const samples = given ? memory.samples : memory.samples.map((at) => ({ ...at, given: 0 }));
  const [x, y] = scales(memory, width, given ? memory.peak_bytes : Math.max(...samples.map(made)));
  const layers = LAYERS.filter(([name]) => given || name !== "given");
  const area = (top: (sample: Sample) => number) => {
    const steps = samples.map(
      (at, index) => `V${y(top(at))}H${x(samples[index + 1]?.moment ?? moments)}`,
    );
    return `M${x(0)} ${y(0)}${steps.join("")}V${y(0)}z`;
  };
  const pick = ({ buttons, offsetX }: PointerEvent) =>
    buttons && onMoment(Math.max(0, Math.min(moments - 1, Math.floor(x.invert(offsetX)))));
  const peak = x(memory.peak_moment + 0.5);

  return (
    <>
      <svg
        ref={ref}
        class="chart live"
        height={HEIGHT + 4}
        role="img"
        aria-label="Live bytes"
        onPointerDown={pick}
        onPointerMove={pick}
      >
        <ByteAxis y={y} width={width} />
        {layers.map(([name, , top]) => (
          <path class={`layer ${name}`} d={area(top)} />
        ))}
        <path class="cursor" d={`M${x(moment + 0.5)} 14V${HEIGHT}`} />
        <text x={Math.min(Math.max(peak, LEFT + 40), width - 40)} y={9} text-anchor="middle">
          {given ? `peak ${bytes(memory.peak_bytes)}` : "peak"}
        </text>
      </svg>
      <input
        type="range"
        aria-label="Moment in the schedule"
        max={moments - 1}
        value={moment}
        onInput={(event) => onMoment(event.currentTarget.valueAsNumber)}
      />
      <p class="key">
        {layers.map(([name, title]) => (
          <span class={name}>{title}</span>
        ))}
        {!given && "without parameters and constants"}
        <span class="spacer" />
        instruction {count(moment + 1)} of {count(moments)}
      </p>
    </>
  );
}

export function ArenaChart({ memory, moment }: Props) {
  const [ref, width] = useWidth<SVGSVGElement>();
  const [x, y] = scales(memory, width, memory.allocated.temp ?? 0);
  return (
    <svg ref={ref} class="chart arena" height={HEIGHT + 4} role="img" aria-label="The arena">
      <ByteAxis y={y} width={width} />
      {memory.blocks.map(({ id, name, start, end, offset, bytes: size }) => {
        const [left, top] = [x(start), y(offset + size)];
        const box = { width: Math.max(1, x(end + 1) - left), height: Math.max(1, y(offset) - top) };
        const state =
          id === route.value.selected
            ? "selected"
            : start <= moment && moment <= end
              ? "alive"
              : "";
        return (
          // biome-ignore lint/a11y/noStaticElementInteractions: the table holds the same links
          <g class={`block ${state}`} onClick={() => go(inGraph(id, lastStep.value))}>
            <title>{`${name}: ${bytes(size)}`}</title>
            <rect x={left} y={top} {...box} />
            {box.width > name.length * 6.2 + 8 && box.height > 15 && (
              <text x={left + 4} y={top + 12}>
                {name}
              </text>
            )}
          </g>
        );
      })}
      <path class="cursor" d={`M${x(moment + 0.5)} 14V${HEIGHT}`} />
    </svg>
  );
}
