"""After a resume, the best value is one of the objective as it is now, or the resume is refused."""

import functools
import random
import shutil

import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    ObjectiveError,
    Output,
    RandomSearch,
    Result,
    SearchSpace,
    optimize,
)
from tests.support import assert_same_rows, box, run_script


class Calls(list):
    """It does not count among the objective's values."""

    def identity(self):
        return ""


calls = Calls()


def shifted(x0, shift=1, stamp=0, scatter=0):
    calls.append(x0)
    return x0**2 + shift + scatter * random.random()


def search(folder, budget=10, seconds=1, objective=shifted, space=None, settings=(), **arguments):
    calls.clear()
    options = {"method": "random", "seed": 0, "executor": VirtualExecutor(1, lambda id: seconds), **dict(settings)}
    objective = functools.partial(objective, **arguments)
    return optimize(objective, space or box(1), max_evaluations=budget, checkpoint=folder, **options)


PROJECT = {
    "script.py": """
import functools, sys, time, hone_ray
from first import train
SHIFT, STARTED = 0, time.time()
def objective(x, options, layers):
    return train(x) + SHIFT + options["shift"] + layers[-1] + 0 * STARTED
objective = functools.partial(objective, options={"shift": 0, "verbose": False}, layers=[5] * 500 + [0])
space = [hone_ray.RangeParameter("x", 0, 1)]
hone_ray.optimize(objective, space, method="random", max_evaluations=int(sys.argv[1]), checkpoint="run")
""",
    "first.py": """
OFFSET = 0
class Model:
    def loss(self, x): return x + 0
def inner(x): return Model().loss(x) - 0
def train(x): return inner(x) + OFFSET + float(open("data.txt").read())
""",
    "second.py": "def train(x): return x + 6",
    "data.txt": "0",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in PROJECT.items():
        (folder / name).write_text(text)
    run_script(folder, PROJECT["script.py"], 5)
    return folder


@pytest.mark.parametrize(
    ("file", "old", "new", "refused"),
    [
        ("script.py", "= 0,", "= 6,", True),
        ("script.py", '"shift": 0', '"shift": 6', True),
        ("script.py", "[0]", "[6]", True),
        ("script.py", "from first", "from second", True),
        ("first.py", "OFFSET = 0", "OFFSET = 6.0", True),
        ("first.py", "x + 0", "x + 6.0", True),
        ("first.py", "- 0", "+ 6.0", True),
        ("data.txt", "0", "6", True),
        ("script.py", "False", "True", False),
        ("script.py", "    return", "    print('hello')\n    return", False),
    ],
)
def test_a_quick_objective_shows_whether_it_has_changed(file, old, new, refused, project, tmp_path):
    folder = shutil.copytree(project, tmp_path / "copy")
    (folder / file).write_text(PROJECT[file].replace(old, new))
    before = {path.name: path.read_bytes() for path in (folder / "run").iterdir()}
    err = run_script(folder, (folder / "script.py").read_text(), 8, status=int(refused))[1]
    assert ("holds results of another objective: evaluation" in err) == refused
    assert Result.load(folder / "run").evaluations == (5 if refused else 8)
    assert not refused or before == {path.name: path.read_bytes() for path in (folder / "run").iterdir()}


def test_the_calls_are_few_and_no_rows(tmp_path):
    search(tmp_path)
    assert search(tmp_path).evaluations == 10 and not calls  # finished, and nothing differs
    assert search(tmp_path, 12).elapsed == 12 and len(calls) == 3
    assert search(tmp_path, 12, stamp=1).elapsed == 12 and len(calls) == 2
    assert_same_rows(search(tmp_path, 14, stamp=2), search(None, 14))
    assert search(tmp_path, 15, shift=7, settings={"keep_results": True}).evaluations == 15 and len(calls) == 1


def test_a_factor_that_leaves_the_best_alone_is_noticed(tmp_path):
    settings = {"objective": lambda x0, factor: factor * x0**2, "settings": {"initial_points": {"x0": 0}}}
    search(tmp_path, factor=1, **settings)
    with pytest.raises(CheckpointError, match="now gives"):
        search(tmp_path, factor=2, **settings)


def test_a_changed_output_under_a_limit_is_noticed(tmp_path):
    settings = {
        "objective": lambda x0, size: {"value": x0, "size": size},
        "space": SearchSpace(box(1), [Output("size") <= 2]),
    }
    search(tmp_path, size=1, **settings)
    with pytest.raises(CheckpointError, match="now gives"):
        search(tmp_path, size=3, **settings)


@pytest.mark.parametrize("seconds", [1, 3600])
def test_a_random_objective_resumes_with_a_new_time_stamp(seconds, tmp_path, caplog):
    random.seed(0)
    first = search(tmp_path, seconds=seconds, scatter=0.1)
    result = search(tmp_path, 12, seconds, scatter=0.1, stamp=1)
    assert result.evaluations == 12 and result.df.value[:10].equals(first.df.value)
    assert ("noise=True" in caplog.text) == (seconds == 1) and abs(result.best_value - first.best_value) < 0.1


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize(("seconds", "scatter"), [(3600, 0), (3600, 0.1), (1, 0.1)])
@pytest.mark.parametrize("budget", [20, 30])
def test_an_older_leader_is_measured_again(seconds, scatter, noise, budget, tmp_path):
    random.seed(0)
    settings = {"seconds": seconds, "scatter": scatter, "settings": {"noise": noise}}
    search(tmp_path, 20, **settings)
    result = search(tmp_path, budget, shift=7, **settings)
    assert result.evaluations == budget and result.df.outdated.sum() == 20
    for each in result, Result.load(tmp_path), search(tmp_path, budget, shift=7, **settings):
        assert 0 <= each.best_value - each.best_params["x0"] ** 2 - 7 <= scatter + 1e-9
    assert not calls and f"{result.best_value:.6g}" in repr(result)


def test_a_dear_run_pays_one_evaluation_for_a_time_stamp_however_often_it_is_requeued(tmp_path):
    stop = {"callback": lambda result: result.evaluations % 5 == 0 and exit_job()}

    def exit_job():
        raise KeyboardInterrupt

    search(tmp_path, 5, 3600, settings={"initial_points": {"x0": 0}})
    for stamp in 1, 2:
        search(tmp_path, 18, 3600, stamp=stamp, settings={"initial_points": {"x0": 0}, **stop})
        assert len(calls) == 5
    result = search(tmp_path, 18, 3600, stamp=3, settings={"initial_points": {"x0": 0}})
    assert calls[3:] == [0] and result.best_value == 1 and "outdated" not in result.df


def test_the_leader_is_measured_within_max_time(tmp_path):
    search(tmp_path, 100, 3600, settings={"max_time": 10 * 3600, "initial_points": {"x0": 0}})
    result = search(tmp_path, 100, 3600, shift=7, settings={"max_time": 20 * 3600, "initial_points": {"x0": 0}})
    assert result.best_value == 7 and result.elapsed <= 20 * 3600


def test_an_older_front_is_measured_again(tmp_path):
    def two(x0, shift):
        return x0**2 + shift, (x0 - 2) ** 2

    settings = {"objective": two, "seconds": 3600, "settings": {"objectives": {"a": "minimize", "b": "minimize"}}}
    before = search(tmp_path, 20, shift=0, **settings).front
    after = search(tmp_path, 20, shift=7, **settings).front
    assert len(after) > 1 and after.a.equals(before.a + 7)


def test_a_leader_that_cannot_be_measured_is_not_reported(tmp_path):
    settings = {"objective": lambda x0, by: x0 / by, "seconds": 3600}
    search(tmp_path, by=1, **settings)
    with pytest.raises(ObjectiveError, match="measuring evaluation .* again has failed: ZeroDivisionError"):
        search(tmp_path, by=0, **settings)


def test_an_outage_does_not_outdate_the_earlier_rows(tmp_path):
    search(tmp_path, seconds=3600)
    with pytest.raises(ObjectiveError, match="it has no value"):
        search(tmp_path, seconds=3600, shift=float("nan"))
    assert "outdated" not in search(tmp_path, seconds=3600).df


def test_changed_code_of_a_dear_objective_is_refused(tmp_path):
    search(tmp_path, seconds=3600, objective=lambda x0: x0)
    with pytest.raises(CheckpointError, match="the code of the objective <lambda> has changed.*keep_results=True"):
        search(tmp_path, seconds=3600, objective=lambda x0: -x0)


def test_depends_on(tmp_path):
    (data := tmp_path / "data.csv").write_text("1")
    with pytest.raises(ValueError, match="depends_on names 'absent', which is not"):
        search(tmp_path / "run", settings={"depends_on": "absent"})
    for _ in range(2):
        search(tmp_path / "run", seconds=3600, settings={"depends_on": [data]})
    data.write_text("2")
    with pytest.raises(CheckpointError, match="data.csv, which it depends on, has changed"):
        search(tmp_path / "run", seconds=3600, settings={"depends_on": [data]})


class Counting:
    def __init__(self, scale=1):
        self.log, self.scale = [], scale

    def __call__(self, x0):
        self.log.append(x0)
        return self.scale * x0


def test_what_a_run_changes_in_its_objective_is_no_change():
    optimizer, objective = RandomSearch(box(1), max_evaluations=3), Counting()
    for each in objective, objective, Counting():
        optimizer.optimize(each)
    assert len(objective.log) == 3
    with pytest.raises(CheckpointError, match="another objective.*reset"):
        optimizer.optimize(Counting(2))


@pytest.mark.parametrize("choices", [[lambda x: x, lambda x: -x], [Counting(1), Counting(-1)]])
def test_choices_that_share_a_label_cannot_change_places(choices, tmp_path):
    def grid(choices):
        return optimize(lambda f: f(1), [ChoiceParameter("f", choices)], method="grid", checkpoint=tmp_path)

    assert grid(choices).best_params == grid(choices).best_params == {"f": choices[1]}
    with pytest.raises(CheckpointError, match="gave -1, and its point now gives 1"):
        grid(choices[::-1])


def test_a_module_that_the_objective_imports_late(tmp_path):
    source = """
        import hone_ray

        def objective(x):
            from model import train
            return train(x)

        hone_ray.optimize(objective, [hone_ray.RangeParameter("x", 0, 1)], max_evaluations=3, checkpoint="run")
    """
    for shift, status in (1, 0), (1, 0), (70, 1):
        (tmp_path / "model.py").write_text(f"def train(x): return x + {shift}")
        assert ("another objective" in run_script(tmp_path, source, status=status)[1]) == status


@pytest.mark.parametrize("seconds", [1, 3600])
@pytest.mark.parametrize("kind", ["limit", "plain", "coin"])
def test_a_time_stamp_seldom_outdates_a_random_objective_and_never_loses_its_best(kind, seconds, tmp_path):
    def objective(x0, stamp):
        return {"value": random.random() < 0.8 if kind == "coin" else x0**2 + random.gauss(0, 1), "o": random.random()}

    space, outdated = SearchSpace(box(1), [Output("o") >= 0.7] * (kind == "limit")), 0
    for seed in range(10):
        random.seed(seed)
        settings = {"objective": objective, "space": space, "settings": {"noise": kind == "coin"}}
        results = [search(tmp_path / str(seed), 30, seconds, stamp=stamp, **settings) for stamp in (0, 1)]
        assert results[1].best_value is not None
        outdated += "outdated" in results[1].df
    assert kind == "coin" or outdated <= 3


@pytest.mark.parametrize("seconds", [1, 3600])
def test_a_change_in_a_part_of_the_front(seconds, tmp_path):
    def two(x0, price):
        return (x0 + 5) * (price if x0 > 3.5 else 1), -x0

    settings = {"objective": two, "seconds": seconds, "settings": {"objectives": {"a": "minimize", "b": "minimize"}}}
    search(tmp_path, 20, price=1, **settings)
    front = search(tmp_path, 20, price=30, **settings).front
    assert front.a.tolist() == [two(x0, 30)[0] for x0 in front.x0] and front.x0.max() > 3.5


def test_a_leader_from_a_history_is_outdated_with_the_runs_own_rows(tmp_path):
    settings = {"seconds": 3600, "settings": {"history": [{"x0": 0, "value": 1}]}}
    search(tmp_path, **settings)
    assert search(tmp_path, shift=7, **settings).best_value > 7


def test_a_threshold_that_only_outdated_rows_have_reached_does_not_end_the_run(tmp_path):
    settings = {"seconds": 3600, "settings": {"threshold": 2}}
    assert search(tmp_path, 50, **settings).stop_reason == "threshold"
    for _ in range(2):
        result = search(tmp_path, 50, shift=7, **settings)
        assert (result.stop_reason, result.evaluations) == ("budget", 50) and result.best_value > 7


def test_an_objective_that_cannot_run_twice_resumes(tmp_path):
    def objective(x0, trial, stamp):
        return (tmp_path / str(trial.id)).mkdir() or x0

    for stamp in 0, 1:
        assert search(tmp_path / "run", 10 + stamp, objective=objective, stamp=stamp).evaluations == 10 + stamp


def test_depends_on_follows_links_and_tells_files_apart(tmp_path):
    (tmp_path / "data").mkdir(), (tmp_path / "scratch").mkdir()
    (
        (tmp_path / "data/train").symlink_to(tmp_path / "scratch"),
        (tmp_path / "scratch/loop").symlink_to(tmp_path / "data"),
    )
    files = [tmp_path / "scratch/a", tmp_path / "scratch/b"]
    for number, named in enumerate([[tmp_path / "data"], files]):
        files[0].write_text("1"), files[1].write_text("2")
        search(tmp_path / str(number), settings={"depends_on": named})
        files[0].write_text("2"), files[1].write_text("1")
        with pytest.raises(CheckpointError, match="which it depends on"):
            search(tmp_path / str(number), settings={"depends_on": named})


def test_outdated_rows_do_not_come_back_as_history(tmp_path):
    search(tmp_path, seconds=3600)
    earlier = search(tmp_path, 15, 3600, shift=7)
    for history in earlier, earlier.df:
        assert search(None, 1, shift=7, settings={"history": history}).best_value >= earlier.best_value >= 7


def test_a_resume_during_an_outage_says_so_and_works_afterwards(tmp_path):
    def objective(x0):
        return float("nan") if (tmp_path / "down").exists() else x0

    search(tmp_path / "run", objective=objective)
    (tmp_path / "down").touch()
    with pytest.raises(CheckpointError, match="now gives nan .if that is just an outage, run again"):
        search(tmp_path / "run", 12, objective=objective)
    (tmp_path / "down").unlink()
    assert search(tmp_path / "run", 12, objective=objective).df["status"].tolist() == ["ok"] * 12


def test_the_last_report_of_a_row_that_prunes_itself_is_no_new_measurement(tmp_path):
    def objective(x0, trial, shift):
        trial.report(1, {"a": -100.0, "b": -100.0})
        if trial.id < 4 and shift:
            calls.append(trial.id)
            if trial.id != calls[0]:
                trial.prune()
        return {"a": x0 + shift, "b": shift - x0}

    settings = {"objectives": {"a": "minimize", "b": "minimize"}}
    search(tmp_path, 4, 3600, objective, settings=settings, shift=0)
    front = search(tmp_path, 5, 3600, objective, settings=settings, shift=7).front
    assert (front["a"] + front["b"]).tolist() == pytest.approx([14, 14])
