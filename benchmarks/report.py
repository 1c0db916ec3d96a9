"""Writes a benchmark's page under docs/benchmarks/."""

import os
import platform
from importlib.metadata import version
from pathlib import Path

import numpy as np

PAGES = Path(__file__).parents[1] / "docs" / "benchmarks"


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def table(header, rows):
    def cell(item):
        if isinstance(item, float):
            return f"{item:,.0f}" if abs(item) >= 1000 else f"{item:.3g}"
        return f"{item:,}" if isinstance(item, int) else str(item)

    return "\n".join("| " + " | ".join(map(cell, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def publish(name, title, *paragraphs, packages=()):
    """`name` is the module that measures it, and `packages` are the peers that it ran."""
    versions = "".join(f", {package} {version(package)}" for package in ("numpy", *packages))
    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}{versions}"
    text = "\n\n".join([f"# {title}", *paragraphs, f"Made by `python -m benchmarks.{name}` on {machine}."]) + "\n"
    (PAGES / f"{name}.md").write_text(text)
    print(text)
