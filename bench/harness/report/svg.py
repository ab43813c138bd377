"""Plain SVG with no background, in middle tones that read on a light page and on a dark one."""

import math
from html import escape

from .figures import number

WIDTH = 680
INK = "#7a838e"
OURS = "#2f81f7"
COLOURS = (OURS, "#d9730d", "#2da44e", "#bf5af2", "#e5534b", "#1b9aaa", INK)


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = INK) -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{fill}">{escape(words)}</text>'


def document(title: str, height: int, parts: list[str]) -> str:
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    font = 'font-family="system-ui, sans-serif" font-size="14"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {font}>'
    heading = f'<g font-weight="600">{text(0, 18, title)}</g>'
    return "\n".join([opening, f"<title>{escape(title)}</title>", heading, *parts, "</svg>\n"])


def bars(title: str, values: list[tuple[str, float]]) -> str:
    left, top, pitch = 180, 34, 26
    unit = (WIDTH - left - 80) / (max(value for _, value in values) or 1)
    parts = []
    for row, (name, value) in enumerate(values):
        y, length = top + row * pitch, max(value * unit, 1)
        fill = OURS if name.startswith("pgrondo") else INK
        parts += [
            text(left - 10, y + 14, name, "end", fill),
            f'<rect x="{left}" y="{y}" width="{length:.1f}" height="18" rx="2" fill="{fill}"/>',
            text(left + length + 8, y + 14, number(value), fill=fill),
        ]
    return document(title, top + len(values) * pitch + 4, parts)


def ticks(highest: float) -> list[float]:
    """Round values from zero to at least `highest`."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 5 >= highest)
    return [step * count for count in range(math.ceil(highest / step) + 1)]


def lines(title: str, series: dict[str, list[tuple[float, float]]]) -> str:
    left, right, top, bottom = 70, WIDTH - 150, 44, 270
    points = [point for line in series.values() for point in line]
    end, levels = max(x for x, _ in points), ticks(max(1, *(y for _, y in points)))

    def across(seconds: float) -> float:
        return left + seconds / end * (right - left)

    def up(rate: float) -> float:
        return bottom - rate / levels[-1] * (bottom - top)

    parts = [text(across(x), bottom + 22, f"{x:g} s", "middle") for x in ticks(end) if x <= end]
    for level in levels:
        parts.append(f'<path d="M{left} {up(level):.0f}H{right}" stroke="{INK}" opacity="0.3"/>')
        parts.append(text(left - 8, up(level) + 5, f"{level:,.0f}", "end"))
    for row, ((name, line), colour) in enumerate(zip(series.items(), COLOURS, strict=False)):
        path = " ".join(f"{across(x):.1f},{up(y):.1f}" for x, y in line)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(right + 16, top + 5 + row * 22, name, fill=colour))
    return document(title, bottom + 32, parts)
