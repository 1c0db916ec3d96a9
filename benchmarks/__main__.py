"""Runs the named benchmarks, or all that have a page, each in a process of its own."""

import subprocess
import sys

from benchmarks.report import PAGES

for name in sys.argv[1:] or sorted(page.stem for page in PAGES.glob("[a-z]*.md")):
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
