"""The manual's code and the examples run, and its links lead somewhere."""

import os
import re

import pytest

from tests.support import ROOT, run_script

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


def code(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


def run(source, folder):
    return run_script(folder, source, env={**os.environ, "MPLBACKEND": "agg"})


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    assert "Traceback" not in run(code(page), tmp_path)[1]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_an_example_runs_and_prints_its_result(example, tmp_path):
    out, err = run(example.read_text(), tmp_path)
    assert out.strip() and "Traceback" not in err
    if example.name == "choose_a_model.py":
        again, notice = run(example.read_text(), tmp_path)
        assert float(re.search(r"accuracy: ([\d.]+)", out)[1]) > 0.97
        assert again.split("Best model")[1] == out.split("Best model")[1] and "60 evaluations found" in notice


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())]
    assert links and not [(page.name, link) for page, link in links if not (page.parent / link).exists()]
