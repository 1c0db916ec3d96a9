"""Writes a benchmark's section of its page in docs/benchmarks/.

A page is an introduction, a table of headlines, and sections. The module `benchmarks.PAGE.NAME` owns one section, which
ends in the command that makes it, and the headlines that link to that section.
"""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

import pandas as pd

PAGES = Path(__file__).parents[2] / "docs" / "benchmarks"
_HEADER = ["Section", "Figure", "Measured", "Target", "Verdict"]
_COMMAND = re.compile(r"^Made by `make bench ONLY=(\S+)`", re.MULTILINE)


def _text(item):
    if isinstance(item, float):
        return "" if pd.isna(item) else f"{item:,.0f}" if abs(item) >= 1000 else f"{item:.3g}"
    return f"{item:,}" if isinstance(item, int) else str(item)


def table(header, rows):
    """Markdown. NaN makes an empty cell."""
    return "\n".join("| " + " | ".join(map(_text, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def tables(text):
    """The tables in some Markdown, as frames of strings that are indexed by their first column."""
    found = []
    for lines in re.findall(r"(?:^\|.*\n?)+", text, re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in lines.splitlines())
        found.append(pd.DataFrame(rows, columns=header).set_index(header[0]))
    return found


def number(cell):
    """The number with which a cell begins."""
    return float(re.match(r"[-+]?[\d.]+(e[-+]?\d+)?", _text(cell).replace(",", ""))[0])


def headline(what, figure, at_most=None, at_least=None):
    """A row for the top of the page. Figure and target are numbers, or cells such as "97%" that begin with one."""
    if at_most is not None:
        target, met = f"≤ {_text(at_most)}", number(figure) <= number(at_most)
    elif at_least is not None:
        target, met = f"≥ {_text(at_least)}", number(figure) >= number(at_least)
    else:
        return [what, figure, "", ""]
    return [what, figure, target, "met" if met else "**missed**"]


def regret_headlines(span, label, ratios):
    """From the cells of our regret over the best peer's at each budget, and then over all of them."""
    *each, overall = ratios
    return [
        headline(f"Regret over the best peer's, {span}{label}", overall, at_most=0.7),
        headline(f"The same at the worst of those budgets{label}", max(each, key=number), at_most=1),
    ]


def _read(page):
    """The introduction, the headlines' rows, and the sections by their modules."""
    top, *sections = re.split(r"\n+(?=## )", page.read_text().strip())
    introduction, *rest = top.split("\n\n" + table(_HEADER, []))
    rows = tables(table(_HEADER, []) + rest[0])[0].reset_index().to_numpy().tolist() if rest else []
    return introduction, rows, {_COMMAND.search(each)[1]: each for each in sections}


def _link(section):
    title = section.splitlines()[0].removeprefix("## ")
    anchor = re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
    return f"[{title}](#{anchor})"


def section(module):
    return _read(PAGES / f"{module.split('.')[0]}.md")[2][module]


def modules():
    """Those that have a section, as PAGE.NAME."""
    return [module for page in sorted(PAGES.glob("[a-z]*.md")) for module in _read(page)[2]]


def publish(module, title, *paragraphs, headlines=(), packages=()):
    """Replaces the section and the headlines of `module`, or adds them. `packages` are the peers that it ran."""
    versions = "".join(f", {package} {version(package)}" for package in ("numpy", *packages))
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}{versions}"
    text = "\n\n".join([f"## {title}", *paragraphs, f"Made by `make bench ONLY={module}` on {machine}."])
    page = PAGES / f"{module.split('.')[0]}.md"
    introduction, old, sections = _read(page)
    rows = {name: [row for row in old if row[0] == _link(each)] for name, each in sections.items()}
    sections[module], rows[module] = text, [[_link(text), *row] for row in headlines]
    top = table(_HEADER, [row for own in rows.values() for row in own])
    page.write_text("\n\n".join([introduction, top, *sections.values()]) + "\n")
    print(text)
