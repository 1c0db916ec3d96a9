import re
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from hone_ray import Result
from hone_ray.cli.main import main
from tests.support import ROOT


@pytest.mark.skipif(not shutil.which("ngspice"), reason="needs ngspice")
@pytest.mark.slow
def test_the_example_sizes_an_op_amp(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "opamp", tmp_path / "opamp", ignore=shutil.ignore_patterns("run"))
    outcome = CliRunner().invoke(main, ["run", str(folder / "study.toml"), "--max-evaluations", "50"])
    assert outcome.exit_code == 0 and "5 of 5 met" in outcome.output, outcome.output
    result = Result.load(folder / "run")
    assert result.best_value < 700
    # The kept netlist gives the same design without us.
    again = subprocess.run(["ngspice", "-b", result.best_dir / "opamp.cir"], capture_output=True, text=True, check=True)
    assert float(re.search(r"margin_deg = (.*)", again.stdout)[1]) == result.best_outputs["margin_deg"] >= 60
