"""Draws each engine's speed on each workload as an SVG bar chart."""

from html import escape

COLOURS = ["#bbbbbb", "#88ccee", "#44aa99", "#4477aa", "#aa88bb", "#e66100"]
WIDTH, HEIGHT = 960, 340
LEFT, TOP, BOTTOM = 50, 70, 300


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def bar_chart(times: dict[str, dict[str, float]], engines: list[str]) -> str:
    """`times` has each workload's time by engine. The last engine is the one to stand out."""
    colours = dict(zip(engines, COLOURS, strict=True))
    parts = [
        box(0, 0, WIDTH, HEIGHT, "white"),
        text(LEFT, 22, "Speed as a share of the fastest engine's (taller is faster)"),
    ]
    shown = [engine for engine in engines if any(engine in each for each in times.values())]
    for place, engine in enumerate(shown):
        x = LEFT + 125 * place
        parts += [box(x, 37, 12, 12, colours[engine]), text(x + 17, 47, engine)]
    for percent in range(0, 101, 25):
        y = BOTTOM - (BOTTOM - TOP) * percent / 100
        parts += [box(LEFT, y, WIDTH - LEFT - 10, 1, "#dddddd"), text(LEFT - 6, y + 4, f"{percent}%", "end")]

    group = (WIDTH - LEFT - 10) / len(times)
    bar = group / (len(shown) + 1.5)
    for index, (name, each) in enumerate(times.items()):
        middle = LEFT + group * (index + 0.5)
        parts.append(text(middle, BOTTOM + 20, name, "middle"))
        for place, engine in enumerate(shown):
            if engine in each:
                height = (BOTTOM - TOP) * min(each.values()) / each[engine]
                parts.append(
                    box(middle + bar * (place - len(shown) / 2), BOTTOM - height, bar - 1, height, colours[engine])
                )
    font = 'font-family="sans-serif" font-size="12"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])
