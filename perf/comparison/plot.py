"""An SVG with two bars for each target that compares two contenders."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from html import escape

from .report import UNITS
from .targets import Verdict
from .turns import Record

WIDTH, LABELS, BAR, LINE = 860, 300, 440, 20
OUTCOME_COLOURS = {"met": "#1a7f37", "missed": "#cf222e", "not run": "#6e7781"}
OURS, THEIRS = "#0969da", "#afb8c1"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y + 14}" {style}>{escape(words)}</text>'


def bars(y: int, metric: str, records: Sequence[Record]) -> Iterator[str]:
    scale, unit = UNITS[metric]
    longest = max(max(record.figures(metric)) for record in records)
    for row, record in enumerate(records):
        top, figures = y + row * LINE, record.figures(metric)
        median = statistics.median(figures)
        least, middle, most = (BAR * f / longest for f in (min(figures), median, max(figures)))
        colour = OURS if record.title.startswith("gradwire") else THEIRS
        yield text(LABELS - 8, top, record.title, 'text-anchor="end"')
        yield f'<rect x="{LABELS}" y="{top + 3}" width="{middle:.1f}" height="14" fill="{colour}"/>'
        yield f'<path d="M{LABELS + least:.1f} {top + 10}H{LABELS + most:.1f}" stroke="black"/>'
        yield text(LABELS + most + 6, top, f"{scale * median:.4g} {unit}")


def plot(title: str, records: Mapping[str, Record], verdicts: Sequence[Verdict]) -> str:
    parts = [text(10, 6, title), text(10, 6 + LINE, "Bars are medians; lines span the rounds.")]
    y = 3 * LINE
    for verdict in verdicts:
        target = verdict.target
        ratio = "" if verdict.ratio is None else f" is {verdict.ratio:.3g}"
        words = (
            f"{target.name}: {target.text}{ratio}; the aim is {target.relation} {target.bound:g}"
        )
        style = f'font-weight="bold" fill="{OUTCOME_COLOURS[verdict.outcome]}"'
        parts.append(text(10, y, f"{words} ({verdict.outcome})", style))
        if verdict.ratio is not None and len(target.contenders) == 2:
            parts += bars(y + LINE, target.metric, [records[name] for name in target.contenders])
            y += 2 * LINE
        y += LINE + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
