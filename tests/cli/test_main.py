import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hone_ray import Result
from hone_ray.cli.main import main
from hone_ray.cli.study import read_study
from hone_ray.cli.toml import MAX_CHARACTERS
from tests.support import ROOT, assert_same_rows, run_script, wait_until

HEAD = 'command = ["echo", "{x}"]\nmethod = "random"\nseed = 1\nmax_evaluations = 5\n'
X = "[parameters]\nx = { minimum = -5, maximum = 5 }\n"
HONE_RAY = [sys.executable, "-m", "hone_ray.cli"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


def hone_ray(*arguments, status=0):
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome.output


def test_the_example_runs_resumes_and_feeds_another_study():
    shutil.copytree(ROOT / "examples" / "beam", "beam", ignore=shutil.ignore_patterns("run"))
    hone_ray("run", "beam/study.toml", "--max-evaluations", "2", "--workers", "1")
    assert "4 evaluations" in hone_ray("run", "beam/study.toml", "--max-evaluations", "4", "--workers", "1")
    first = Result.load("beam/run").df
    assert first["width"].tolist()[:2] == [60, 80] and (first["wall"].isna() == (first["shape"] == "solid")).all()
    hone_ray("export", "beam/run", "-o", "beam/old.csv")
    study = Path("beam/study.toml").read_text().replace('initial_points = "start.csv"', 'history = "old.csv"')
    Path("beam/next.toml").write_text(study.replace('checkpoint = "run"', ""))
    assert "4 from history" in hone_ray("run", "beam/next.toml", "--max-evaluations", "5", "--workers", "1")
    assert Result.load("beam/next.run").df["stress"][:4].equals(first["stress"])


def test_a_function_beside_the_study_runs_in_workers(tmp_path):
    (tmp_path / "scoring_module.py").write_text("def score(x, y=0):\n    return x + y\n")
    head = 'objective = "scoring_module.py:score"\nmethod = "grid"\nconditions = ["(x >= 2) >> [y]"]\n'
    Path("s.toml").write_text(head + "[parameters]\nx = {minimum=1, maximum=2, integer=true}\ny = {choices=[-5, 5]}")
    printed = hone_ray("run", "s.toml", "--executor", "processes", "--workers", "1")
    assert "3 evaluations" in printed and Result.load("s.run").best_params == {"x": 2, "y": -5}


def test_a_study_saved_on_windows_gives_the_same_run():
    Path("a.toml").write_text(HEAD + X)
    Path("b.toml").write_text(HEAD.replace("= 5", '= "5"') + X, encoding="utf-8-sig", newline="\r\n")
    hone_ray("run", "a.toml"), hone_ray("run", "b.toml")
    assert_same_rows(Result.load("a.run"), Result.load("b.run"))


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (HEAD + "wokers = 2\n" + X, "wokers: there is no such key. Did you mean 'workers'?"),
        (HEAD + "workers = 0\n" + X, "workers=0"),
        (HEAD + X + "workers = 2", "parameters.workers: this setting stands below [parameters]"),
        (HEAD + X.replace("minimum", "min"), "parameters.x: it has no key 'min'. Did you mean 'minimum'?"),
        (HEAD + X.replace("minimum", "low"), "no key 'low'. Did you mean 'minimum'?"),
        (HEAD + X.replace("x =", "model.x ="), 'Put a name with a dot in quotes: "model.x"'),
        (HEAD + X.replace("-5", "-.5"), "Write .5 as 0.5"),
        (HEAD + "maximize = True\n" + X, "'maximize = True'. Write true and false in lower case"),
        (HEAD + X.replace("-5", "7"), "parameters.x: the minimum 7.0 must be below"),
        (HEAD + X.replace("-5", "9" * 400), "parameters.x: "),
        (HEAD + X.replace(", maximum = 5", ""), "parameters.x: maximum is missing"),
        (HEAD + X + "y = { value = 1, when = 'x == 1' }", "parameters.y.when: 'x' has no choices"),
        (HEAD, "parameters: add a [parameters] table"),
        (HEAD + "constraints = ['x <= 1', 'z <= 1']\n" + X, "constraints, item 2: 'z' is not a parameter"),
        (HEAD + "history = 'old.csv'\n" + X, "history: old.csv: cannot read it: No such file"),
        (HEAD + "initial_points = [{ x = 9 }]\n" + X, "Starting point 1"),
        (HEAD + "executor = { gpu = 1 }\n" + X, "executor: RayExecutor has no setting 'gpu'"),
        (HEAD + "pruner = { kind = 'asha' }\n" + X, "pruner: "),
        (HEAD + "pruner = { kind = 'median' }\n" + X, "pruner: it goes with objective, not with command"),
        (HEAD.replace("{x}", "{xx}") + X, "placeholder {xx} is not a parameter"),
        (HEAD.replace("echo", "./absent") + X, "command: the program './absent' was not found"),
        (HEAD.replace('"random"', "“random”") + X, r"(at line 2, column 10): 'method = \u201crandom\u201d'"),
        (HEAD.replace("= 1", "=\xa01") + X, r"'seed =\xa01'. Use plain quotes, spaces and minus signs"),
        ("objective = 'absent.py:f'\n" + X, "objective: cannot read"),
        ("objective = 'json:lods'\n" + X, "objective: json has no function 'lods'. Did you mean 'loads'?"),
        (X, "give either command"),
        ("#" * (MAX_CHARACTERS + 1), "more than 1,000,000 characters"),
        ("a = " + "[" * 100_000, "nested more than 32 deep"),
        ("a = " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("a" + ".'='" * 200_000 + " = 1", "nested more than 32 deep"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_wrong_study_gets_one_line_and_leaves_nothing(study, words):
    Path("s.toml").write_text(study)
    (line,) = hone_ray("run", "s.toml", status=1).splitlines()
    assert line.startswith("Error: s.toml: ") and words in line and not Path("s.run").exists()


KEYS = "command templates objective constraints conditions initial_points history executor pruner objectives seed"
FIELDS = ["minimum", "maximum", "step", "log", "choices", "choose_n", "value", "when", "kind"]
VALUES = st.recursive(
    st.sampled_from(["1", "-2.5", "nan", "true", "''", "'x'", "'x <= 1'", "1979-05-27", '"\\u0000"']),
    lambda values: st.one_of(
        st.lists(values, max_size=3).map(lambda items: f"[{', '.join(items)}]"),
        st.dictionaries(st.sampled_from(FIELDS), values, max_size=3).map(
            lambda fields: f"{{{', '.join(map(' = '.join, fields.items()))}}}"
        ),
    ),
    max_leaves=5,
)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([*KEYS.split(), *["parameters.y"] * 5]), VALUES)
def test_any_value_gives_a_study_or_a_value_error(key, value):
    lines = {"command": "['echo', '{x}']", "parameters.x": "{ minimum = 0, maximum = 2 }", key: value}
    Path("s.toml").write_text("\n".join(map(" = ".join, lines.items())))
    with contextlib.suppress(ValueError):
        assert "x" in read_study(Path("s.toml"))["search_space"].names


def test_status_follows_a_live_run_to_its_end():
    script = "while [ $2 = 3 -a ! -e go ]; do sleep 0.05; done; echo $1"
    Path("s.toml").write_text(
        HEAD.replace('"echo", "{x}"', f'"sh", "-c", "{script}", "sh", "{{x}}", "{{trial.id}}"') + X
    )
    with subprocess.Popen([*HONE_RAY, "run", "s.toml"], stdout=subprocess.DEVNULL) as driver:
        try:
            wait_until(lambda: "3 of 5 evaluations" in CliRunner().invoke(main, ["status", "s.run"]).output)
            watch = [*HONE_RAY, "status", "s.run", "--watch", "--interval", "0.1"]
            watcher = subprocess.Popen(watch, stdout=subprocess.PIPE, text=True)
            assert "3 evaluations" in watcher.stdout.readline()
        finally:
            Path("go").touch()
        assert "budget spent" in watcher.communicate(timeout=60)[0]
    assert driver.returncode == watcher.returncode == 0


def test_status_loads_no_heavy_library(tmp_path):
    Path("s.toml").write_text(HEAD + X)
    hone_ray("run", "s.toml")
    source = """
        import sys
        from hone_ray.cli.main import main
        main(["status", "s.run"], standalone_mode=False)
        assert not {"pandas", "matplotlib", "ray", "sklearn"} & set(sys.modules)
    """
    assert "5 evaluations" in run_script(tmp_path, source)[0]


def test_readers_refuse_what_is_no_run_and_never_overwrite_one():
    Path("s.toml").write_text(HEAD + X)
    assert "has not been run" in hone_ray("status", "s.toml", status=1)
    assert "holds no run" in hone_ray("status", ".", status=1)
    hone_ray("run", "s.toml")
    Result.load("s.run").save("saved.json")
    assert ".csv or .json or .parquet" in hone_ray("export", "s.run", "-o", "rows.xlsx", status=1)
    assert "part of the run" in hone_ray("export", "saved.json", "-o", "saved.json", status=1)
    assert "part of the run" in hone_ray("export", "s.toml", "-o", "s.run/snapshot.json", status=1)
    assert "must end in .html" in hone_ray("report", "s.run", "-o", "s.toml", status=1)
    assert "5 evaluations" in hone_ray("status", "s.toml")
    hone_ray("report", "saved.json")
    assert "5 evaluations" in Path("report.html").read_text()


def test_a_run_without_a_feasible_row_shows_the_closest_and_fails():
    study = HEAD.replace('"{x}"', '"x={x} size={x}"') + "constraints = [\"Output('size') >= 9\"]\n" + X
    Path("s.toml").write_text(study + "[outputs]\nvalue = 'x=(\\S+)'\nsize = { pattern = 'size=(\\S+)' }")
    printed = hone_ray("run", "s.toml", status=3)
    assert f"{Result.load('s.run').df['size'].max():.6g}, needs >= 9; met in 0 of 5 rows" in printed
    assert hone_ray("status", "s.toml") in printed


def test_a_checkpoint_may_be_a_url_whose_credentials_are_never_shown(tmp_path):
    Path("s.toml").write_text(f"{HEAD}checkpoint = 'memory://{tmp_path.name}/run'\n{X}")
    hone_ray("run", "s.toml")
    assert "5 evaluations" in hone_ray("status", "s.toml") and [path.name for path in Path().iterdir()] == ["s.toml"]
    Path("s.toml").write_text(f"{HEAD}checkpoint = s3://key:hidden@bucket/run\n{X}")
    assert "checkpoint = s3://bucket/run" in hone_ray("run", "s.toml", status=1)


def test_a_refused_resume_gets_advice_that_a_study_can_follow():
    Path("lab").mkdir()
    study, head = Path("lab/s.toml"), HEAD + "checkpoint = 'runs/s'\n"
    study.write_text(head + X)
    hone_ray("run", "lab/s.toml")
    study.write_text(head + X + "[outputs]\nvalue = '(\\S+)'")
    refusal = hone_ray("run", "lab/s.toml", status=1)
    assert "a pattern in outputs or a script has changed. If they still hold, pass --keep-results;" in refusal
    study.write_text(head + "constraints = ['x <= 9']\n" + X)
    for command in ["run", "lab/s.toml"], ["ask", "lab/s.toml", "-o", "a.csv"]:
        assert 'and history = "runs/s" in the study.' in hone_ray(*command, status=1)
    study.write_text(HEAD + 'history = "runs/s"\n' + "constraints = ['x <= 9']\n" + X)
    assert "5 from history" in hone_ray("run", "lab/s.toml")


def test_a_program_that_fails_shows_its_reason_and_no_traceback(caplog):
    script = "[ $2 != 0 ] || { echo no mesh >&2; exit 4; }; echo $1"
    command = f'"sh", "-c", "{script}", "sh", "{{x}}", "{{trial.id}}"'
    Path("s.toml").write_text(HEAD.replace('"echo", "{x}"', command) + X)
    assert "top error   sh exited with status 4: no mesh" in hone_ray("run", "s.toml")
    assert "The program failed." in caplog.text and "no mesh" in caplog.text and "Traceback" not in caplog.text
    Path("t.toml").write_text(HEAD + X + "[outputs]\nvalue = 'mass = (\\S+)'")
    refusal = hone_ray("run", "t.toml", status=1)
    assert "echo gave no 'value'" in refusal and "Traceback" not in refusal


def test_a_finished_run_says_that_an_added_point_waits(caplog):
    Path("s.toml").write_text(HEAD + X)
    hone_ray("run", "s.toml", "--max-evaluations", "1"), hone_ray("add", "s.toml", "x=-5")
    hone_ray("run", "s.toml", "--max-evaluations", "1")
    assert "1 evaluation found" in caplog.text and "no room for 1 added point. Raise it" in caplog.text
    caplog.clear()
    hone_ray("run", "s.toml")
    assert Result.load("s.run").best_value == -5 and "no room" not in caplog.text


def test_status_and_logs_lead_to_the_run_its_best_row_and_its_resume():
    Path("f.py").write_text(
        "import signal\ndef f(x, trial):\n    print('at', x)\n"
        "    if trial.id == 3:\n        signal.raise_signal(signal.SIGINT)\n    return x\n"
    )
    head = HEAD.replace('command = ["echo", "{x}"]', 'objective = "f.py:f"\ncheckpoint = "runs/s"')
    Path("s.toml").write_text(head + X)
    hone_ray("run", "s.toml", status=130)
    result, printed = Result.load("runs/s"), hone_ray("status", "s.toml")
    assert printed.endswith("Interrupted: 3 of 5 evaluations. Run it again to resume.\n")
    assert f"(minimize), id {result.best_id}\n" in printed
    assert hone_ray("logs", "s.toml", "best") == f"at {result.best_value}\n"
    assert "a number or 'best'" in hone_ray("logs", "s.toml", "worst", status=2)
    assert "inside it: runs/s\n" in hone_ray("status", "runs", status=1)
