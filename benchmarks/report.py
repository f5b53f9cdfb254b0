"""Turns the figures of `speed` and `peak` into the table and the chart of docs/performance.md."""

import json
import math
from argparse import Namespace
from typing import Any

from .chart import bar_chart
from .contest import Rows

OURS = "rushlight"
# Each column shows the fastest of its engines.
COLUMNS = {
    "Eager": ["eager"],
    "torch.jit": ["torch.jit", "torch.jit+ofi"],
    "torch.compile": ["torch.compile"],
    "ONNX Runtime": ["onnxruntime"],
    "OpenVINO": ["openvino"],
    "Rushlight": [OURS],
}


def lead(rows: Rows, ours: str = OURS) -> float:
    """How many times faster we are than the fastest other engine; 0 if either has no valid figure."""
    peers = [row["ms"] for engine, row in rows.items() if not engine.startswith(OURS) and "ms" in row]
    return float(min(peers, default=0) / rows.get(ours, {}).get("ms", math.inf))


def times_by_column(rows: Rows) -> dict[str, float]:
    valid = {engine: row["ms"] for engine, row in rows.items() if "ms" in row}
    times = {column: [valid[engine] for engine in engines if engine in valid] for column, engines in COLUMNS.items()}
    return {column: min(each) for column, each in times.items() if each}


def three_digits(number: float) -> str:
    rounded = float(f"{number:.3g}")
    return f"{rounded:.{max(0, 2 - math.floor(math.log10(rounded)))}f}"


def cells_of(rows: Rows, columns: list[str]) -> list[str]:
    times = times_by_column(rows)
    cells = []
    for column in columns:
        if column not in times:
            failed = any(rows.get(engine, {}).get("error", "n/a") != "n/a" for engine in COLUMNS[column])
            cells.append("fails" if failed else "")
        elif times[column] == min(times.values()):
            cells.append(f"**{three_digits(times[column])}**")
        else:
            cells.append(three_digits(times[column]))
    return [*cells, f"{lead(rows):.2f}" if lead(rows) else ""]


def share_of_peak(name: str, rows: Rows, peak: dict[str, Any]) -> str:
    flops, ms = peak["flops"].get(name), rows.get(OURS, {}).get("ms")
    return f"{flops / peak['gflops'] / 1e6 / ms:.0%}" if flops and ms else ""


def markdown_table(table: dict[str, Rows], peak: dict[str, Any] | None) -> str:
    measured = {engine for rows in table.values() for engine in rows}
    columns = [column for column, engines in COLUMNS.items() if measured.intersection(engines)]
    header = ["Workload", *columns, "Lead", *(["Share of peak"] if peak else [])]
    lines = [header, ["---"] + ["---:"] * (len(header) - 1)]
    for name, rows in table.items():
        lines.append([f"`{name}`", *cells_of(rows, columns), *([share_of_peak(name, rows, peak)] if peak else [])])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def write(options: Namespace) -> None:
    table: dict[str, Rows] = {}
    for path in options.figures:
        table |= json.loads(path.read_text())
    print(markdown_table(table, json.loads(options.peak.read_text()) if options.peak else None))
    if options.chart:
        options.chart.write_text(
            bar_chart({name: times_by_column(rows) for name, rows in table.items()}, list(COLUMNS))
        )
