import type { Api } from "../api/types";
import { count } from "../format";

const [COLUMNS, ROWS, CELL] = [5, 4, 14];

/** The two innermost dimensions in logical order, with the path that memory takes through them. */
export function LayoutPicture({ array }: { array: Api["ArrayLayout"] }) {
  const { dims, minor_to_major: order, strides } = array;
  const [minor = 0, next = 0] = order;
  const alongRows = minor > next;
  const [runs, length] = alongRows ? [ROWS, COLUMNS] : [COLUMNS, ROWS];
  const point = (run: number, at: number) =>
    (alongRows ? [at, run] : [run, at]).map((index) => (index + 0.5) * CELL).join(",");
  const each = Array.from({ length: runs }, (_, run) => run);

  return (
    <div class="layout">
      <svg viewBox={`-15 -15 ${COLUMNS * CELL + 17} ${ROWS * CELL + 17}`} role="img">
        <title>{`Memory runs along dimension ${minor} first`}</title>
        <rect width={COLUMNS * CELL} height={ROWS * CELL} rx={3} />
        <path
          class="jumps"
          d={each
            .slice(1)
            .map((run) => `M${point(run - 1, length - 1)}L${point(run, 0)}`)
            .join("")}
        />
        <path d={each.map((run) => `M${point(run, 0)}L${point(run, length - 1)}`).join("")} />
        <circle cx={CELL / 2} cy={CELL / 2} r={3} />
        <text x={(COLUMNS * CELL) / 2} y={-5}>
          dim {Math.max(minor, next)}
        </text>
        <text transform={`translate(-5,${(ROWS * CELL) / 2}) rotate(-90)`}>
          dim {Math.min(minor, next)}
        </text>
      </svg>
      <table aria-label="Dimensions in memory order">
        <thead>
          <tr>
            <th>dim</th>
            <th class="numeric">size</th>
            <th class="numeric">stride</th>
          </tr>
        </thead>
        <tbody>
          {order.toReversed().map((axis) => (
            <tr>
              <td>{axis}</td>
              <td class="numeric">{count(dims[axis] ?? 0)}</td>
              <td class="numeric">{count(strides[axis] ?? 0)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
