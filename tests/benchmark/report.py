"""Turns the benchmark's JSON into Markdown tables and a chart."""

from typing import Any

from loads import CEILING

Results = dict[str, Any]

CHARTED = {"hot 2x32": "on loopback", "hot 2x32 +1 ms": "with 1 ms to the lock server"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def spread(figure: dict[str, float] | None) -> str:
    if figure is None:
        return ""
    return f"{number(figure['median'])} ({number(figure['min'])} to {number(figure['max'])})"


def tables(results: Results) -> str:
    sections = []
    for load, variants in results["loads"].items():
        names = list(dict.fromkeys(name for figures in variants.values() for name in figures))
        rows = [
            [variant, *(spread(figures.get(name)) for name in names)]
            for variant, figures in variants.items()
        ]
        sections.append(table([load, *names], rows))
    rows = []
    for target in results["targets"]:
        is_floor = target["at_least"] is not None
        bound = f"≥ {number(target['at_least'])}" if is_floor else f"≤ {number(target['at_most'])}"
        verdict = "met" if target["met"] else "**missed**"
        rows.append([target["load"], target["what"], number(target["measured"]), bound, verdict])
    sections.append(table(["load", "figure", "measured", "target", ""], rows))
    sections += [f"{variant}: not measured" for variant in results["not_measured"]]
    return "\n\n".join(sections)


def chart(results: Results) -> str:
    """Bars of sections a second on one hot name, each with its p99 wait."""
    loads = {load: results["loads"][load] for load in CHARTED if load in results["loads"]}
    rates = [each["rate"]["median"] for variants in loads.values() for each in variants.values()]
    shapes, y = [], 0
    for load, variants in loads.items():
        y += 34
        title = f"Sections a second on one name, 2 processes × 32 tasks, {CHARTED[load]}"
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{title}</text>')
        for name, figures in sorted(variants.items(), key=lambda item: -item[1]["rate"]["median"]):
            y += 22
            rate = figures["rate"]["median"]
            width = 420 * rate / max(rates)
            colour = {"distlock": "#1f6feb", CEILING: "#d0d7de"}.get(name, "#8c959f")
            tail = f", p99 wait {number(figures['p99_ms']['median'])} ms" if name != CEILING else ""
            shapes += [
                f'<text x="110" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="118" y="{y - 13}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{124 + width:.0f}" y="{y}">{number(rate)}{tail}</text>',
            ]
    size = f'width="740" height="{y + 20}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
