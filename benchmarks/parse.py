"""Parsing speed beside XLA's parser, memory for each instruction, and growth with size.

    python benchmarks/parse.py [FILE_OR_FOLDER ...]

Files hold HLO text, plain or gzipped. With none, a generated module is measured. Times are the
best of several runs, in CPU seconds. The comparison with XLA needs jaxlib.
"""

import argparse
import gc
import gzip
import re
import statistics
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from jaxlib import _hlo

from hloscope.text import parse

RUNS = 5


def seconds(action: Callable[[str], object], text: str, runs: int = RUNS) -> float:
    times = []
    for _ in range(runs):
        gc.collect()
        start = time.process_time()
        result = action(text)
        times.append(time.process_time() - start)
        del result  # freeing is not parsing
    return min(times)


def count_and_bytes(text: str) -> tuple[int, int]:
    """Instructions, and the bytes that the module holds beside the caller's text."""
    tracemalloc.start()
    module = parse(text)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return sum(map(len, module.computations.values())), held


def generated(length: int) -> str:
    lines = [
        f"  %x.{n} = f32[8,128]{{1,0}} add(%x.{n - 1}, %x.{n // 2}), "
        f'metadata={{op_name="jit(step)/layer_{n // 50}/add" source_line={n % 97}}}\n'
        for n in range(1, length)
    ]
    return f"HloModule chain\nENTRY main {{\n  %x.0 = f32[8,128] parameter(0)\n{''.join(lines)}}}\n"


def repeated(text: str, times: int) -> str:
    """A module with the computations of `text` `times` over, under new names."""
    start = re.search(r"^(ENTRY )?%\S+ .*\{$", text, re.MULTILINE)
    if start is None:
        return ""
    body = text[start.start() :].replace("ENTRY %", "%")
    return text[: start.start()] + "".join(body.replace("%", f"%c{n}_") for n in range(times))


def read(path: Path) -> str:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return file.read()


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments.add_argument("paths", nargs="*", type=Path)
    paths = arguments.parse_args().paths
    files = [
        file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])
    ]
    texts = {file.name[:40]: read(file) for file in files} or {"generated": generated(40_000)}

    print(f"{'module':40} instructions      ms  XLA ms speed-up bytes each")
    speedups, counts, totals = [], {}, (0.0, 0.0)
    for name, text in texts.items():
        counts[name], held = count_and_bytes(text)
        ours, theirs = seconds(parse, text), seconds(_hlo.hlo_module_from_text, text)
        totals = totals[0] + ours, totals[1] + theirs
        speedups.append(theirs / ours)
        print(
            f"{name:40} {counts[name]:12,} {ours * 1e3:7.1f} {theirs * 1e3:7.1f} "
            f"{speedups[-1]:8.2f} {held // counts[name]:10,}"
        )
    mean = statistics.geometric_mean(speedups)
    print(f"speed-up: {totals[1] / totals[0]:.2f} in all, {mean:.2f} as a geometric mean")

    largest = max(counts, key=counts.__getitem__)
    for times in (1, 3, 10):
        if text := repeated(texts[largest], times) or generated(counts[largest] * times):
            each = seconds(parse, text, runs=2) / (counts[largest] * times)
            print(f"{times:2} x {largest}: {each * 1e6:.2f} us for each instruction")


if __name__ == "__main__":
    main()
