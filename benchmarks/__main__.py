"""Runs the named benchmarks, or all of them, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

ALL = sorted(
    file.stem
    for file in Path(__file__).parent.glob("[a-z]*.py")
    if "publish(\n" in file.read_text() and file.stem != "report"
)

for name in sys.argv[1:] or ALL:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
