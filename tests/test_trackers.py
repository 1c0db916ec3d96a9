"""What is sent to a tracker, and when. tests/integrations has the real ones."""

import importlib.machinery
import importlib.util
import itertools
import math
import threading
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from hone_ray import ChoiceParameter, ObjectiveError, RandomSearch, RangeParameter, optimize
from hone_ray.cli.study import read_study
from hone_ray.sklearn import HoneSearchCV
from hone_ray.trackers import mirror, tracking
from hone_ray.trackers.process import described
from tests.support import assert_same_rows, wait_until

X = [RangeParameter("x", 0, 1)]


class Notebook:
    """A tracker that keeps all that it is given, under the name of a module that is installed."""

    def __init__(self):
        self.rows, self.runs, self.before_write = [], [], lambda row: None

    def open(self, ledger):
        return ledger

    def write(self, row, memo):
        self.before_write(row)
        self.rows.append(row)

    def summarize(self, run):
        self.runs.append(run)

    @property
    def ids(self):
        return sorted(row.id for row in self.rows if row.status != "running")


@pytest.fixture
def book(monkeypatch):
    book = Notebook()
    monkeypatch.setitem(tracking._FEEDS, "json", lambda source: tracking.Feed("it", source, book, source.store, "book"))
    monkeypatch.setattr(tracking, "_TURN", 0.01)
    return book


def search(objective=lambda x: x, space=X, **options):
    return optimize(
        objective, space, **{"method": "random", "seed": 0, "max_evaluations": 5, "track": "json"} | options
    )


@pytest.mark.parametrize(
    ("track", "message"),
    [("MLflow", "Did you mean 'mlflow'"), (["tensorbord"], "Did you mean 'tensorboard'"), (True, "Known: mlflow")],
)
def test_an_unknown_tracker_is_refused(track, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        search(pytest.fail, track=track, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match=message), RandomSearch(X).checkpoint(tmp_path / "run", track=track):
        pass
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("found", [None, importlib.machinery.ModuleSpec("wandb", None)], ids=["none", "a folder"])
def test_a_missing_package_is_refused(found, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: found)
    with pytest.raises(ValueError, match="pip install wandb"):
        search(pytest.fail, track="wandb")


def test_each_row_is_sent_once_over_resumes_and_the_run_is_the_same(book, tmp_path):
    search(max_evaluations=3, checkpoint=tmp_path, track=None)
    for budget in 3, 5, 5:
        result = search(max_evaluations=budget, checkpoint=tmp_path)
        assert book.ids == list(range(budget))
    assert [row.metrics["value"] for row in book.rows] == result.df.value.tolist()
    assert book.runs[-1].status == "ok" and book.runs[-1].metrics == {"evaluations": 5, "best_value": result.best_value}
    assert_same_rows(result, search(track=[]))


def test_every_front_end_tracks(book, tmp_path):
    for _ in range(2):
        with (optimizer := RandomSearch(X)).checkpoint(tmp_path / "run", track="json"):
            (trial,) = optimizer.ask()
            trial.params["x"] = 0.5
            optimizer.tell(trial, 1.0)
    assert [(row.id, row.params) for row in book.rows] == [(0, {"x": 0.5}), (1, {"x": 0.5})]
    book.rows.clear()
    HoneSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2, settings={"track": "json"}).fit([[0], [1], [2], [3]], range(4))
    assert {row.params["alpha"] for row in book.rows} == {1, 2}
    book.rows.clear()
    study = 'command = ["echo", "{x}"]\ntrack = "json"\nmax_evaluations = 2\n[parameters]\nx = { choices = [1, 2] }'
    (tmp_path / "study.toml").write_text(study)
    optimize(**read_study(tmp_path / "study.toml", checkpoint=tmp_path / "study"))
    assert book.ids == [0, 1]


def test_reports_are_sent_while_a_training_runs_and_a_stopped_one_is_closed(book, monkeypatch):
    monkeypatch.setattr(mirror, "WORTH_A_RUN", 0)

    def train(trial, x):
        for step in 1, 2:
            trial.report(step, x, size=step, note="text")
            wait_until(lambda step=step: sum(len(row.reports) for row in book.rows) == step)
        raise KeyboardInterrupt

    search(train)
    reports = [(step, numbers["curve/size"]) for row in book.rows for step, numbers in row.reports]
    assert reports == [(1, 1), (2, 2)] and book.rows[-1].status == book.runs[-1].status == "stopped"


def test_a_run_that_raises_has_failed(book):
    with pytest.raises(ObjectiveError):
        search(lambda x: 1 / 0)
    assert book.runs[-1].failed


def test_of_many_quick_rows_the_first_the_slow_and_the_best_are_sent(book, monkeypatch, caplog):
    monkeypatch.setattr(mirror, "FIRST_ROWS", 20)
    monkeypatch.setattr(mirror, "WORTH_A_RUN", 0.3)
    result = search(lambda trial, x: time.sleep(0.3) or x if trial.id == 77 else x, max_evaluations=5000)
    assert book.ids == sorted({*range(20), *result.df.index[result.df.duration >= 0.3], 77, result.best_id})
    assert "only the best" in caplog.text


def test_a_tracker_that_is_away_catches_up_and_a_refused_row_holds_up_no_other(book, caplog):
    calls = itertools.count()

    def refuse(row):
        if next(calls) < 3 or row.id == 1:
            raise OSError("away")

    book.before_write = refuse
    search(lambda trial, x: wait_until(lambda: trial.id < 4 or book.rows) * x)
    assert book.ids == [0, 2, 3, 4] and caplog.text.count("OSError: away") == 1 and "missing in it" in caplog.text


@pytest.mark.parametrize("limit", ["SILENCE", "LONGEST_WAIT"])
def test_a_tracker_that_hangs_holds_up_neither_the_run_nor_its_end(book, limit, monkeypatch, tmp_path, caplog):
    hang = threading.Event()
    book.before_write = lambda row: hang.wait()
    with monkeypatch.context() as patch:
        patch.setattr(tracking, limit, 0.05)
        assert search(checkpoint=tmp_path).evaluations == 5 and not book.rows and "Run it again" in caplog.text
    book.before_write = lambda row: None
    search(checkpoint=tmp_path)
    assert book.ids == [0, 1, 2, 3, 4]


anything = st.one_of(st.text(st.characters()), st.floats(), st.integers(), st.none(), st.just(10**400), st.just([1]))


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(0, 1e300), unique=True), st.text(st.characters(), min_size=1), anything)
def test_any_report_and_output_comes_out_fit_for_a_tracker(book, steps, name, value):
    def train(trial, choice):
        for step in sorted(steps):
            trial.report(step, {name: value, "value": 1.0})
        return {name: value, "value": 1.0}

    search(train, [ChoiceParameter("choice", [value if value == value else 0, object])], max_evaluations=1)
    row = book.rows[-1]
    assert len(row.reports) == len(steps) and all(a[0] < b[0] < 2**63 for a, b in itertools.pairwise(row.reports))
    assert all(type(each) is float for each in row.metrics.values()) and row.metrics["value"] == 1
    for text in [*row.metrics, *row.texts, *row.texts.values(), *row.params.values()]:
        assert b"\0" not in text.encode() if isinstance(text, str) else math.isfinite(text)


def test_an_error_is_described_without_credentials(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter1")
    text = described(OSError("hunter1 at http://me:hunter@2@host/a?key=hunter3 with Basic hunter4"))
    assert text == "OSError: *** at http://***@host/a?*** with Basic ***"
