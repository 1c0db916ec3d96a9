"""The manual's code and the examples run, and its links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from hone_ray import Result, __all__, __version__
from hone_ray.cli.main import main
from tests.support import ROOT, run_script

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])
WALKTHROUGHS = sorted(ROOT.glob("docs/walkthroughs/*.md"))
TOPICS = [page for page in PAGES if page not in WALKTHROUGHS]
DEMO = ROOT / re.search(r"^demo:.*\n.* (\S+)$", (ROOT / "Makefile").read_text(), re.MULTILINE)[1]
EXAMPLES = sorted({*ROOT.glob("examples/*.py")} - {DEMO})


def code(page, language="python"):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def commands(program, pages=TOPICS):
    """The arguments of each line in a shell block that calls `program`."""
    lines = [shlex.split(line, comments=True) for page in pages for line in code(page, "sh").splitlines()]
    return [line[1:] for line in lines if line[:1] == [program]]


def run(source, folder):
    out, err = run_script(folder, source, env={**os.environ, "MPLBACKEND": "agg"})
    assert not re.search("Traceback|Warning: ", err), err
    return out, err


def hone_ray(*arguments):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with this Python first on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return tmp_path


@pytest.mark.parametrize("page", list(filter(code, TOPICS)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_code_of_a_page_runs(page, tmp_path):
    run(code(page), tmp_path)


@pytest.mark.parametrize("page", WALKTHROUGHS, ids=lambda page: page.name)
@pytest.mark.slow
def test_a_walkthrough_can_be_followed(page, folder):
    for name, text in re.findall(r"as `(\S+)`:\n\n```\w+\n(.*?)```", page.read_text(), re.DOTALL):
        Path(name).write_text(text)
    studies = [arguments for arguments in commands("hone-ray", [page]) if arguments[0] == "run"]
    for arguments in studies:
        hone_ray(*arguments)
    run(code(page), folder)
    for arguments in commands("hone-ray", [page]):
        if arguments not in studies:
            hone_ray(*arguments)
    (checkpoint,) = folder.glob("runs/*")
    assert Result.load(checkpoint).feasible and list(folder.glob("*.html"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
@pytest.mark.slow
def test_an_example_runs_and_prints_its_result(example, tmp_path):
    out, _ = run(example.read_text(), tmp_path)
    assert out.strip()


@pytest.mark.slow
def test_the_demo_continues_paused_trainings_and_hands_back_the_best_model(tmp_path):
    out, _ = run(DEMO.read_text(), tmp_path)
    networks, finished = map(int, re.search(r"(\d+) networks shared \d+ epochs, and (\d+) were", out).groups())
    assert "continues from epoch" in out and networks > 12 > finished > 0
    assert float(re.search(r"never saw: ([\d.]+)", out)[1]) > 0.93

    again, notice = run(DEMO.read_text(), tmp_path)
    assert f"{networks} evaluations found" in notice and "continues from epoch" not in again
    assert again.split("networks shared")[1] == out.split("networks shared")[1]


@pytest.mark.slow
def test_the_commands_run(folder):
    shutil.copytree(ROOT / "examples/beam", "examples/beam", ignore=shutil.ignore_patterns("run"))
    for arguments in commands("hone-ray"):
        hone_ray(*arguments)
    assert Result.load("examples/beam/run").feasible and Path("rows.csv").exists() and Path("report.html").exists()


def test_the_study_file_runs(folder):
    Path("study.toml").write_text(code(ROOT / "docs/command-line.md", "toml"))
    Path("sim.py").write_text("""print('{"value": 1, "stress": 1}')""")
    hone_ray("run", "study.toml", "--max-evaluations", "3", "--workers", "1")
    assert Result.load("run").df.feasible.sum() == 3


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_knows_its_targets_and_names_the_python_that_it_needs(folder):
    for name in "Makefile", "pyproject.toml":
        shutil.copy(ROOT / name, folder)
    assert ["demo"] in commands("make")
    for arguments in commands("make"):
        made = subprocess.run(["make", *arguments, "PYTHON=false"], capture_output=True, text=True)
        assert made.returncode and "needs Python 3.11 to 3.13" in made.stderr and not Path(".venv").exists()


def test_links_lead_to_headings_and_reach_every_page():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", re.sub(r"\]\(.*?\)", "", page.read_text()), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    reached = {ROOT / "README.md"}
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, path, anchor)
            reached.add(target)
    assert not set(PAGES) - reached


def test_the_readme_links_every_page_of_the_manual():
    readme = (ROOT / "README.md").read_text()
    manual = [page.relative_to(ROOT) for page in [*ROOT.glob("docs/*.md"), *WALKTHROUGHS]]
    assert not [page for page in manual if f"]({page})" not in readme]


def test_the_reference_is_current():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))["page"]()
    assert (ROOT / "docs/reference.md").read_text() == made, "run python docs/make_reference.py"
    assert all(f"\n### {name}\n" in made for name in __all__)


def test_the_changelog_begins_with_this_version_and_its_date():
    newest = re.search(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert re.fullmatch(rf"{re.escape(__version__)} \(\d{{4}}-\d\d-\d\d\)", newest)
