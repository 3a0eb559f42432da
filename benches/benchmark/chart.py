"""Draws a report as SVG: for each comparison, a pair of bars and the place of its goal."""

from html import escape

from .figures import Comparison, is_missed, number

WIDTH = 880
MARGIN = 16
BARS_AT = 350
BAR_WIDTH = 230
BAR_HEIGHT = 13
ROW_HEIGHT = 42

STYLE = (
    "text{font:13px sans-serif;fill:#1f2328}.title{font-size:15px;font-weight:bold}"
    ".note{font-size:12px;fill:#59636e}.ratio{font-weight:bold}.missed{fill:#b3261e}"
    ".baseline{fill:#afb8c1}.measured{fill:#0969da}.goal{fill:#1f2328}"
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
        _text(MARGIN, y + 4, "Each pair has its own scale. A black mark is the goal.", "note")
    )
    shapes.append(_text(MARGIN, y + 22, footer, "note"))
    size = f'width="{WIDTH}" height="{y + 22 + MARGIN}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img"><style>{STYLE}</style>'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])


def _row(row: Comparison, y: int) -> list[str]:
    baseline, goal = row["baseline"]["median"], row["goal"]
    at_goal = 0.0
    if goal:
        at_goal = baseline * goal if "/s" in row["unit"] else baseline / goal
    scale = BAR_WIDTH / max(baseline, row["measured"]["median"], at_goal)
    shapes = [_text(MARGIN, y + 18, row["what"])]
    for style, side, top in (
        ("baseline", row["baseline"], y),
        ("measured", row["measured"], y + BAR_HEIGHT + 2),
    ):
        length = side["median"] * scale
        label = f"{side['name']}: {number(side['median'])} {row['unit']}"
        shapes.append(_box(BARS_AT, top, max(length, 1), BAR_HEIGHT, style))
        shapes.append(_text(BARS_AT + BAR_WIDTH + 10, top + 11, label, "note"))
    right, style = WIDTH - MARGIN, "ratio missed" if is_missed(row) else "ratio"
    shapes.append(_text(right, y + 11, f"{number(row['ratio'])}x", style, "end"))
    if goal:
        shapes.append(_box(BARS_AT + at_goal * scale, y + BAR_HEIGHT, 2, BAR_HEIGHT + 5, "goal"))
        shapes.append(_text(right, y + 26, f"goal {number(goal)}x", "note", "end"))
    return shapes


def _box(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" class="{style}"/>'


def _text(x: float, y: float, text: str, style: str = "", anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(text)}</text>'
