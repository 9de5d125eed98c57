"""Boxes, text and arrows as SVG."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

BLUE, GREEN, ORANGE, PURPLE, GREY = "#cfe2f8", "#d3eccd", "#fde0b8", "#e6d7f3", "#eeeeee"
CELL = 36


class Drawing:
    def __init__(self, width: int, height: int) -> None:
        self._size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        # The white ground keeps it readable on a dark page.
        self._parts = [f'<rect width="{width}" height="{height}" rx="6" fill="white"/>']

    def text(self, x: float, y: float, text: object, anchor: str = "start", weight: str = "normal") -> None:
        place = f'x="{x:g}" y="{y + 5:g}" text-anchor="{anchor}" font-weight="{weight}"'
        self._parts.append(f"<text {place}>{escape(str(text))}</text>")

    def box(self, x: float, y: float, width: float, height: float, fill: str, *lines: object) -> None:
        place = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}"'
        self._parts.append(f'<rect {place} rx="3" fill="{fill}" stroke="#666"/>')
        for number, line in enumerate(lines):
            weight = "bold" if number == 0 and len(lines) > 1 else "normal"
            self.text(
                x + width / 2, y + height / 2 + 19 * (number - (len(lines) - 1) / 2), line, "middle", weight
            )

    def cells(self, x: float, y: float, values: Iterable[object], fills: Iterable[str]) -> None:
        for number, (value, fill) in enumerate(zip(values, fills, strict=True)):
            self.box(x + number * CELL, y, CELL, 28, fill, value)

    def arrow(self, x: float, y: float, to_x: float) -> None:
        self._parts.append(f'<path d="M{x:g} {y:g}H{to_x:g}m-7 -5l7 5l-7 5" fill="none" stroke="#333"/>')

    def save(self, name: str) -> None:
        style = 'font-family="Helvetica, Arial, sans-serif" font-size="14" fill="#111"'
        lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {self._size} {style}>', *self._parts, "</svg>\n"]
        (Path(__file__).parents[1] / "pictures" / f"{name}.svg").write_text("\n".join(lines))
