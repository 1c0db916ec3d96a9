"""Which changes of an objective a resume refuses, mentions or passes over."""

import functools

import pytest

from hone_ray import CheckpointError, ChoiceParameter, RandomSearch, optimize
from hone_ray.run.fingerprint import Fingerprint
from tests.support import box, run_script

PRELUDE = """
import argparse, dataclasses, functools, os, pathlib, tempfile, threading, time, types, uuid
import numpy as np, pydantic
from functools import partial

def g(x, a=None, **others): return x

def bare(function):
    def wrapper(**params): return function(**params)
    return wrapper

class Plain:
    def __init__(self, a=None, b=1, name=None):
        self.kept, self._b, self.name, self.born = a, np.asarray(b), name or uuid.uuid4().hex, time.time()
    def __call__(self, x): return x
    def method(self, x): return x

class Heir(Plain):
    def __init__(self, **others): super().__init__(**others)

@dataclasses.dataclass(frozen=True, slots=True)
class Data:
    a: object = None
    born: float = dataclasses.field(default_factory=time.time)
    def __call__(self, x): return x

class Model(pydantic.BaseModel):
    a: int
"""


def change(one, other, folder=None):
    def define(source, name):
        if folder:
            (folder / name).write_text(PRELUDE + source)
        scope = {"__name__": "script"}
        exec(compile(PRELUDE + source, str(folder / name) if folder else "<string>", "exec"), scope)
        return Fingerprint(scope["f"])

    return define(other, "other.py").compare(define(one, "one.py").note)


@pytest.mark.parametrize("in_file", [True, False])
@pytest.mark.parametrize(
    ("one", "other", "changed"),
    [
        ("def f(x):\n    return x+1", "\n\ndef f( x ):\n    # a note\n    return (x +\n        1)", False),
        ("def f(x):\n    return x+1", 'def f(x):\n    """Says more."""\n    return x+1', False),
        ("def f(x):\n    return x+1", "def f(x):\n    return x+2", True),
        ("def f(x):\n    return x+1", "def f(x):\n    return x-1", True),
        ("g, f, n = lambda: 1, lambda x: x, 1", "g, f, n = lambda: 2, lambda x: x, 2", False),
        ("g, f = lambda: 1, lambda x: x", "g, f = lambda: 1, lambda x: -x", True),
        (
            "class F:\n  def __call__(self, x): return x\nf = F()",
            "class F:\n  def __call__(self, x): return -x\nf = F()",
            True,
        ),
    ],
)
def test_comments_and_layout_do_not_change_the_code(one, other, changed, in_file, tmp_path):
    assert bool(change(one, other, tmp_path if in_file else None)[0]) == changed


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("f = partial(g, a=?)", "a"),
        ("f = partial(partial(g, a=?), b=0)", "a"),
        ("f = partial(lambda a, x: x, ?)", "argument 1"),
        ("f = partial(g, **{1: {}, 2: {'b': 0}}[?])", "b"),
        ("f = partial(g, a={'sizes': [8, ?], 'lock': threading.Lock()})", "a"),
        ("f = partial(g, a=np.array([0.5, ?]))", "a"),
        ("f = partial(g, a=np.zeros((1000, ?)))", "a"),
        ("f = partial(g, a=pathlib.Path('data/?/train.csv'))", "a"),
        ("f = partial(g, a=[Model(a=?)])", "a"),
        ("f = partial(g, a=types.SimpleNamespace(b=?))", "a"),
        ("f = partial(g, a=lambda: ?)", "a"),
        ("f = partial(g, a=[0, np.sin, np.cos][?])", "a"),
        ("from sklearn.dummy import DummyRegressor; f = partial(g, a=DummyRegressor(constant=?))", "a"),
        ("f = Plain(?)", "self.kept"),
        ("f = Plain(b=?).method", "self._b"),
        ("f = Heir(a=?)", "self.kept"),
        ("f = Data(Plain(?))", "self.a"),
        ("@bare\n@bare\ndef f(x): return x + ?", "function"),
        ("f = bare(partial(g, a=?))", "function"),
        ("f = bare(Data(?))", "function"),
        ("def d(h): return functools.wraps(h)(lambda x: ? * h(x))\nf = d(g)", "the decorator d"),
    ],
)
def test_a_changed_setting_is_named(source, name, tmp_path):
    one, other = source.replace("?", "1"), source.replace("?", "2")
    assert change(one, one, tmp_path)[0] is None
    assert change(one, other, tmp_path)[0].endswith(f"has another {name!r}")


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("a = ?\ndef f(x): return x + a", "a"),
        ("def h(): return ?\ndef f(x): return x + h()", "h"),
        ("f = (lambda a: lambda x: x + a)(?)", "a"),
        ("def d(h, k): return functools.wraps(h)(lambda x: k * h(x))\nf = d(g, ?)", "k"),
        ("m = types.ModuleType('mine'); m.h = lambda: ?\ndef f(x): return [m.h() for _ in x]", "m.h"),
        ("class C: rate = ?\ndef f(x): return x * C.rate", "C.rate"),
        ("class F:\n  def h(self): return ?\n  def __call__(self, x): return self.h()\nf = F()", "self.h"),
        ("f = partial(g, a=np.full(1000, ?))", "the data in a"),
        ("f = partial(g, a='/tmp/?.csv')", "the temporary path in a"),
        ("f = partial(g, a=argparse.Namespace(budget=?))", "a.budget"),
    ],
)
def test_a_change_around_it_is_only_mentioned(source, name):
    assert change(source.replace("?", "1"), source.replace("?", "2")) == (None, [name])


def test_the_same_script_resumes_whatever_differs_between_its_starts(tmp_path):
    source = """
import logging, sys, hone_ray
names = {"alpha", "beta", "gamma", "delta", "epsilon"}
loop = []
loop.append(loop)
with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as file:
    held = [names, list(names), dict.fromkeys(names), object(), scratch, file, threading.Thread(), logging.getLogger(),
            np.random.default_rng(), np.random.rand(500), Plain(), Data(), loop, iter(names), uuid.uuid4()]
    f = bare(partial(g, a=held, rest=Plain(names).method))
    objects = hone_ray.ChoiceParameter("c", [g, Plain(names, name="p"), Data(names, 0), np.random.default_rng()])
    hone_ray.optimize(f, [hone_ray.RangeParameter("x", 0, 1), objects], method="random",
                      max_evaluations=int(sys.argv[1]), checkpoint="run")
"""
    run_script(tmp_path, PRELUDE + source, 3)
    assert run_script(tmp_path, PRELUDE + source, 5)[1].splitlines()[1:] == []


def test_the_digest_of_a_source_is_the_same_on_every_python(tmp_path):
    source = """
def f(x, *rest, scale=-1.5):
    for i, (a, b) in enumerate(rest):
        print(f"{a['k']!r:>{b}} é {i:.2f}", *[c for c in a if c is not None][::2])
    return lambda: x ** scale
"""
    (tmp_path / "f.py").write_text(source)
    exec(compile(source, str(tmp_path / "f.py"), "exec"), scope := {})
    assert Fingerprint(scope["f"]).note["source"] == "06260fd7feff56b7"


class Counting:
    def __init__(self, log, scale=1, calls=0):
        self.log, self.scale, self.calls = log, scale, calls

    def __call__(self, x0):
        self.log.append(x0)
        self.calls += 1
        return self.scale * x0


def test_what_a_run_changes_in_its_objective_is_no_setting(tmp_path, caplog):
    objective, options = Counting([]), {"method": "random", "checkpoint": tmp_path}
    for budget, each in (3, objective), (3, objective), (6, Counting([])), (9, objective):
        assert optimize(each, box(1), max_evaluations=budget, **options).evaluations == budget
    assert "changed" not in caplog.text
    objective.scale = 2
    with pytest.raises(CheckpointError, match="Counting has another 'self.scale'.*keep_results=True"):
        optimize(objective, box(1), max_evaluations=12, **options)


def test_a_run_without_a_checkpoint_notices_too(caplog):
    def objective(x0, scale):
        return scale * x0 + shift

    optimizer, shift = RandomSearch(box(1), max_evaluations=3), 0
    optimizer.optimize(functools.partial(objective, scale=1))
    shift = 1
    optimizer.optimize(functools.partial(objective, scale=1))
    assert "uses shift, which changed" in caplog.text
    with pytest.raises(CheckpointError, match="another 'scale'"):
        optimizer.optimize(functools.partial(objective, scale=2))


def test_choices_that_share_a_label_cannot_change_places(tmp_path):
    def search(choices):
        return optimize(lambda f: f(1), [ChoiceParameter("f", choices)], method="grid", checkpoint=tmp_path)

    choices = [lambda x: x, lambda x: -x]
    assert search(choices).best_params == search(choices).best_params == {"f": choices[1]}
    with pytest.raises(CheckpointError, match="another 'object in f'"):
        search(choices[::-1])
