"""Draws each engine's speed on each workload as an SVG bar chart."""

import itertools
import math
from html import escape

COLOURS = ["#bbbbbb", "#88ccee", "#44aa99", "#4477aa", "#aa88bb", "#e66100"]
WIDTH, LEFT, TOP = 960, 50, 70
BAR_HEIGHT, ROW_HEIGHT, IN_A_ROW = 110, 150, 8


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def bar_chart(times: dict[str, dict[str, float]], engines: list[str]) -> str:
    """`times` has each workload's time by engine. The last engine is the one to stand out."""
    colours = dict(zip(engines, COLOURS, strict=True))
    rows = math.ceil(len(times) / IN_A_ROW)
    whole_height = TOP + ROW_HEIGHT * rows
    parts = [
        box(0, 0, WIDTH, whole_height, "white"),
        text(LEFT, 22, "Speed as a share of the fastest engine's (taller is faster)"),
    ]
    shown = [engine for engine in engines if any(engine in each for each in times.values())]
    for place, engine in enumerate(shown):
        x = LEFT + 125 * place
        parts += [box(x, 37, 12, 12, colours[engine]), text(x + 17, 47, engine)]
    for row, percent in itertools.product(range(rows), (0, 50, 100)):
        y = TOP + ROW_HEIGHT * row + BAR_HEIGHT * (1 - percent / 100)
        parts += [box(LEFT, y, WIDTH - LEFT - 10, 1, "#dddddd"), text(LEFT - 6, y + 4, f"{percent}%", "end")]

    group = (WIDTH - LEFT - 10) / IN_A_ROW
    bar = group / (len(shown) + 1.5)
    for index, (name, each) in enumerate(times.items()):
        row, column = divmod(index, IN_A_ROW)
        middle, bottom = LEFT + group * (column + 0.5), TOP + ROW_HEIGHT * row + BAR_HEIGHT
        parts.append(text(middle, bottom + 17, name, "middle"))
        for place, engine in enumerate(shown):
            if engine in each:
                height = BAR_HEIGHT * min(each.values()) / each[engine]
                parts.append(
                    box(middle + bar * (place - len(shown) / 2), bottom - height, bar - 1, height, colours[engine])
                )
    font = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {whole_height}" {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])
