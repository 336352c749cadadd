"""Puts the two systems' figures side by side: as text, as JSON and as a chart."""

import json
import math
from dataclasses import asdict, dataclass
from html import escape
from pathlib import Path


@dataclass
class Figure:
    title: str
    value: float
    more_is_better: bool = False


def shown(value: float | None) -> str:
    """With three significant digits, or all that are before the point."""
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Row:
    title: str
    upstream: float | None
    coracle: float
    more_is_better: bool

    def ratio(self) -> float | None:
        """Above 1 where Coracle is the better."""
        if self.upstream is None:
            return None
        above, below = (self.coracle, self.upstream) if self.more_is_better else (self.upstream, self.coracle)
        return above / below if below else math.inf if above else 1

    def __str__(self) -> str:
        return line(self.title, shown(self.upstream), shown(self.coracle), shown(self.ratio()))


def line(title: str, upstream: str, coracle: str, ratio: str) -> str:
    return f"{title:52}{upstream:>10}{coracle:>10}{ratio:>8}"


def side_by_side(theirs: list[Figure], ours: list[Figure]) -> list[Row]:
    upstream = {figure.title: figure.value for figure in theirs}
    return [Row(figure.title, upstream.get(figure.title), figure.value, figure.more_is_better) for figure in ours]


def read_results(path: Path) -> dict[str, list[Row]]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {part: [Row(**row) for row in rows] for part, rows in stored.items()}


def write_results(path: Path, results: dict[str, list[Row]]) -> None:
    stored = {part: [asdict(row) for row in rows] for part, rows in results.items()}
    path.write_text(json.dumps(stored, indent=2) + "\n")


def chart(rows: list[Row]) -> str:
    """A pair of bars for each measure that both systems have; the longer of a pair has the full width."""
    left, width, step, top = 340, 320, 30, 34
    colours = {"upstream": "#9aa4af", "Coracle": "#0b6e99"}
    pairs = [(row, row.upstream) for row in rows if row.upstream is not None]
    shapes = []

    def text(x: float, y: float, words: str, style: str = "") -> None:
        shapes.append(f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>')

    def bar(x: float, y: float, length: float, colour: str, label: str) -> None:
        shapes.append(f'<rect x="{x}" y="{y}" width="{length:.1f}" height="11" fill="{colour}"/>')
        text(x + length + 5, y + 10, label, 'font-size="11"')

    for index, (name, colour) in enumerate(colours.items()):
        bar(left + 90 * index, 8, 11, colour, name)
    text(left + width + 130, 18, "times better", 'text-anchor="end"')
    for index, (row, upstream) in enumerate(pairs):
        y, longest = top + index * step, max(upstream, row.coracle) or 1
        text(left - 10, y + 16, row.title, 'text-anchor="end"')
        for offset, value, colour in zip((0, 12), (upstream, row.coracle), colours.values(), strict=True):
            bar(left, y + offset, width * value / longest, colour, shown(value))
        text(left + width + 130, y + 16, shown(row.ratio()).replace("inf", "∞"), 'text-anchor="end" font-weight="bold"')
    size = f'width="{left + width + 140}" height="{top + len(pairs) * step}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])
