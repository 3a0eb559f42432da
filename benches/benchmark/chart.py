"""Draws a report as SVG: for each comparison, a pair of bars and their ratio."""

from html import escape

from .figures import Comparison, number

WIDTH = 880
MARGIN = 16
BARS_AT = 350
BAR_WIDTH = 230
BAR_HEIGHT = 13
ROW_HEIGHT = 42

STYLE = (
    "text{font:13px sans-serif;fill:#1f2328}.title{font-size:15px;font-weight:bold}"
    ".note{font-size:12px;fill:#59636e}.ratio{font-weight:bold}"
    ".baseline{fill:#afb8c1}.measured{fill:#0969da}"
)


def draw(sections: dict[str, list[Comparison]], footer: str) -> str:
    shapes, y = [], MARGIN
    for title, rows in sections.items():
        shapes.append(_text(MARGIN, y + 14, title, "title"))
        y += 30
        for row in rows:
            shapes += _row(row, y)
            y += ROW_HEIGHT
        y += 8
    shapes.append(
        _text(MARGIN, y + 4, "Each pair has its own scale. A higher ratio is better.", "note")
    )
    shapes.append(_text(MARGIN, y + 22, footer, "note"))
    size = f'width="{WIDTH}" height="{y + 22 + MARGIN}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><style>{STYLE}</style>'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])


def _row(row: Comparison, y: int) -> list[str]:
    scale = BAR_WIDTH / max(row["baseline"]["median"], row["measured"]["median"])
    shapes = [_text(MARGIN, y + 18, row["what"])]
    for style, side, top in (
        ("baseline", row["baseline"], y),
        ("measured", row["measured"], y + BAR_HEIGHT + 2),
    ):
        length = side["median"] * scale
        label = f"{side['name']}: {number(side['median'])} {row['unit']}"
        shapes.append(_box(BARS_AT, top, max(length, 1), BAR_HEIGHT, style))
        shapes.append(_text(BARS_AT + BAR_WIDTH + 10, top + 11, label, "note"))
    shapes.append(_text(WIDTH - MARGIN, y + 18, f"{number(row['ratio'])}x", "ratio", "end"))
    return shapes


def _box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" class="{style}"/>'


def _text(x: float, y: float, text: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(text)}</text>'
