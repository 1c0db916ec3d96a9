"""Runs the named pages or sections, or all of them, each section in a process of its own."""

import itertools
import subprocess
import sys

from benchmarks.harness.pages import modules

known = modules()
names = sys.argv[1:] or list(dict.fromkeys(module.split(".")[0] for module in known))
chosen = {name: [module for module in known if name in (module, module.split(".")[0])] for name in names}
if unknown := [name for name, found in chosen.items() if not found]:
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Name a page, such as tuning, or one of {', '.join(known)}.")
for module in itertools.chain(*chosen.values()):
    if subprocess.run([sys.executable, "-m", f"benchmarks.{module}"]).returncode:
        sys.exit(f"The benchmark {module} failed.")
