"""What the digests of an objective notice, and what they pass over."""

import hashlib
import json

import pytest

from hone_ray import SearchSpace
from hone_ray.storage.fingerprint import Changes, Fingerprint, file_digests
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


def fingerprint(source, path=None):
    if path:
        path.write_text(PRELUDE + source)
    scope = {"__name__": "script"}
    exec(compile(PRELUDE + source, str(path or "<string>"), "exec"), scope)
    return Fingerprint(scope["f"], SearchSpace(box(1)), {})


def change(one, other, folder=None):
    stored = fingerprint(one, folder and folder / "one.py").note()
    return fingerprint(other, folder and folder / "other.py").compare(json.loads(json.dumps(stored)))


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
    assert bool(change(one, other, tmp_path if in_file else None).code) == changed


@pytest.mark.parametrize(
    "source",
    [
        "f = partial(g, a=?)",
        "f = partial(partial(g, a=?), b=0)",
        "f = partial(lambda a, x: x, ?)",
        "f = partial(g, **{1: {}, 2: {'b': 0}}[?])",
        "f = partial(g, a={'sizes': [8, ?], 'lock': threading.Lock()})",
        "f = partial(g, a=np.array([0.5, ?]))",
        "f = partial(g, a=np.zeros((1000, ?)))",
        "f = partial(g, a=pathlib.Path('data/?/train.csv'))",
        "f = partial(g, a=[Model(a=?)])",
        "f = partial(g, a=types.SimpleNamespace(b=?))",
        "f = partial(g, a=lambda: ?)",
        "f = partial(g, a=[0, np.sin, np.cos][?])",
        "from sklearn.dummy import DummyRegressor; f = partial(g, a=DummyRegressor(constant=?))",
        "@bare\n@bare\ndef f(x): return x + ?",
        "f = bare(partial(g, a=?))",
        "def d(h): return functools.wraps(h)(lambda x: ? * h(x))\nf = d(g)",
        "a = ?\ndef f(x): return x + a",
        "def h(): return ?\ndef f(x): return x + h()",
        "f = (lambda a: lambda x: x + a)(?)",
        "def d(h, k): return functools.wraps(h)(lambda x: k * h(x))\nf = d(g, ?)",
        "m = types.ModuleType('mine'); m.h = lambda: ?\ndef f(x): return [m.h() for _ in x]",
        "class C: rate = ?\ndef f(x): return x * C.rate",
        "class F:\n  def h(self): return ?\n  def __call__(self, x): return self.h()\nf = F()",
        "f = partial(g, a=np.full(1000, ?))",
        "f = partial(g, a='/tmp/?.csv')",
        "f = partial(g, a=argparse.Namespace(budget=?))",
        "f = partial(g, a=[0.5] * 100_000 + [?])",
        "f = partial(g, a={'deep': {'er': [{'x': ?}]}})",
        "import pandas; f = partial(g, a=pandas.DataFrame({'x': ['a', 'b'], 'y': [0, ?]}))",
        "A = ?\ndef k(): return A\ndef h(): return k()\ndef f(x): return h()",
        "a = np.zeros((200_000, 2)); a[7, 0] = ?; f = partial(g, a=a)",
        "f = partial(g, a=[[types.SimpleNamespace(n=[i]) for i in range(60_000)], {'b': ?}])",
        "class M(pydantic.BaseModel):\n  a: int = ?\ndef f(x): return M().a",
        "import pandas; f = partial(g, a=pandas.Series([0], [?]))",
        "f = partial(g, a=np.ma.array([0, 0], mask=[? - 1, 0]))",
        "f = partial(g, a=np.poly1d([1, ?]))",
        "f = partial(g, a={'b': ?}.get)",
        "f = Data(?, 0)",
        "f = Data(Data(?, 0), 0).__call__",
    ],
)
def test_a_changed_value_is_noticed(source, tmp_path):
    one, other = source.replace("?", "1"), source.replace("?", "2")
    assert change(one, one, tmp_path) == Changes() and any(change(one, other, tmp_path))


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def k(): return ?\ndef h(): return k()\ndef f(x): return h()", "k"),
        ("class C:\n  def loss(self): return ?\ndef f(x): return C().loss()", "C.loss"),
        ("async def f(x): return ?", "the objective f"),
        ("def f(x): return g(x, 'optimizer ?')", "the objective f"),
    ],
)
def test_changed_code_is_named(source, name, tmp_path):
    assert (
        change(source.replace("?", "1"), source.replace("?", "2"), tmp_path).code == f"the code of {name} has changed"
    )


def test_the_same_script_has_the_same_code_whatever_differs_between_its_starts(tmp_path):
    source = """
import logging, sys, hone_ray
hone_ray.session.recheck.QUICK = 0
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


def test_a_source_that_format_1_stored_is_recognized_on_every_python(tmp_path):
    source = """
def f(x, *rest, scale=-1.5):
    for i, (a, b) in enumerate(rest):
        print(f"{a['k']!r:>{b}} é {i:.2f}", *[c for c in a if c is not None][::2])
    return lambda: x ** scale
"""
    stored = {"name": "f", "source": "06260fd7feff56b7"}
    assert not fingerprint(source, tmp_path / "f.py").compare(stored).code
    assert fingerprint(source.replace("1.5", "2"), tmp_path / "g.py").compare(stored).code


def test_no_quick_digest_depends_on_a_secret(tmp_path, monkeypatch):
    source = "KEY = '?'\ndef log_in(): return g(0, '?')\ndef f(x): return log_in() + g(x, KEY, password='?')"
    monkeypatch.setattr(hashlib, "scrypt", lambda *_, **__: b"slow")
    one, other = (fingerprint(source.replace("?", word), tmp_path / f"{word}.py").note() for word in ("open", "sesame"))
    assert one.pop("salt") != other.pop("salt") and one == other


def test_a_folder_is_judged_by_its_visible_files_without_the_checkpoint(tmp_path):
    (tmp_path / "run").mkdir(), (tmp_path / "inner").mkdir()
    before = file_digests([tmp_path], tmp_path / "run")
    (tmp_path / "run/journal").write_text("1"), (tmp_path / ".hidden").write_text("1")
    assert file_digests([tmp_path], tmp_path / "run") == before
    (tmp_path / "inner/data").write_text("1")
    assert file_digests([tmp_path], tmp_path / "run") != before
