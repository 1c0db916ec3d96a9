"""The objectives in project/cases.py give the same values and the same output on every executor."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parent / "project"
CASES = re.findall(r"^@case\n(?:@.*\n)*(?:async )?def (\w+)", (PROJECT / "cases.py").read_text(), re.MULTILINE)
MODES = ["processes", "timeout", "ray", "ray+timeout"]


class Run:
    def __init__(self, folder, mode):
        self.folder = shutil.copytree(PROJECT, folder / "project")
        command = [sys.executable, "cases.py", mode, "last"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        self.results = json.loads((self.folder / "results.json").read_text())
        self.out, self.err = (self._by_case(text) for text in (done.stdout, done.stderr))

    def _by_case(self, text):
        parts = [part.splitlines() for part in text.replace(str(self.folder), "").split("### ")[1:]]
        return {name: sorted(lines) for name, *lines in parts}

    def lines(self, name):
        return sorted((self.folder / name).read_text().replace(str(self.folder), "").splitlines())


@pytest.fixture(scope="module")
def inline(tmp_path_factory):
    return Run(tmp_path_factory.mktemp("inline"), "inline")


@pytest.fixture(scope="module", params=MODES)
def other(request, tmp_path_factory):
    return Run(tmp_path_factory.mktemp("other"), request.param)


@pytest.mark.parametrize("case", [*CASES, "a_notebook_cell"])
def test_values_and_output(case, inline, other):
    expected, found = inline.results[case], other.results[case]
    assert list(found) == list(expected)
    for name, column in found.items():
        if name.startswith("random"):
            assert len(set(column.values())) == len(column) == 4, name
        else:
            assert column == expected[name], name
    assert (other.out.get(case), other.err.get(case)) == (inline.out.get(case), inline.err.get(case))


@pytest.mark.parametrize("name", ["run.log", "table.csv", "notes.txt", "at_exit.txt"])
def test_files(name, inline, other):
    assert other.lines(name) == inline.lines(name) and len(inline.lines(name)) >= 4


def test_inline_itself(inline):
    def first(case, column="value"):
        return inline.results[case][column]["0"]

    assert len(CASES) > 30 and first("a_settings_module", "distance") == 11 and first("a_coroutine", "exact") == 0
    assert sorted(inline.results["forks_that_leave_the_objective"]["value"].values()) == [0, 0, 3, 3]
    for case in "a_copied_trial", "a_trial_in_a_pool", "a_trial_in_a_fork":
        assert first(case, "curve") == [[1, 5], [2, 4]]
    assert inline.out["prints"] == ["the same line"] * 4 and "training INFO epoch 3" in inline.lines("run.log")
