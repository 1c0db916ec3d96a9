"""Objects are stored by what their own repr shows, and found again by their position."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest

from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    FixedParameter,
    RangeParameter,
    Result,
    SearchSpace,
    codec,
    optimize,
)
from hone_ray.cli.main import main
from hone_ray.space.objects import key_of
from tests.space.old_runs import KEY, Client, Walk, high, low
from tests.support import assert_same_rows

x = RangeParameter("x", 0, 1)


def search(objective, space, **settings):
    return optimize(objective, space, **{"method": "random", "max_evaluations": 12, "seed": 0} | settings)


def clients(key=KEY):
    return [Client(model, key) for model in ("large", "mini", "medium")]


def length(client, x=0):
    return len(client.model) + x


def test_no_attribute_of_a_choice_a_fixed_value_a_setting_or_an_output_is_written(tmp_path):
    def objective(**params):
        return {"value": params["low"], "used": Client("a", KEY), "all": {"inner": (Client("b", KEY),)}}

    held = [FixedParameter("fixed", {"client": Client("a", KEY)}), FixedParameter("client", Client("a", KEY))]
    result = search(objective, [low, high, *held], method=Walk, judge=Client("j", KEY), checkpoint=tmp_path / "a")
    chosen = search(length, [ChoiceParameter("client", clients()), x], checkpoint=tmp_path / "b")
    for name, each in ("a", result), ("b", chosen):
        each.save(tmp_path / f"{name}.jsonl")
        for command, suffix in ("export", "csv"), ("export", "json"), ("report", "html"):
            main([command, str(tmp_path / name), "-o", str(tmp_path / f"{name}.{suffix}")], standalone_mode=False)
        assert KEY not in repr(each) + each._repr_html_()
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert len(files) >= 10 and not [file for file in files if KEY.encode() in file.read_bytes()]


def test_objects_with_one_label_stay_apart(tmp_path):
    result = search(length, [ChoiceParameter("client", clients())], checkpoint=tmp_path)
    loaded = Result.load(tmp_path)
    means = loaded.df.groupby("client").value.mean().to_dict()
    assert means == {f"<Client object> ({place} of 3)": value for place, value in enumerate([5, 4, 6], 1)}
    assert "<Client object> (2 of 3)" in repr(result) and "<Client object> (2 of 3)" in repr(loaded)


def test_they_are_matched_by_position_on_resume_and_when_rebuilt(tmp_path):
    def space(key):
        client = ChoiceParameter("client", clients(key))
        return SearchSpace([client, x], conditions=[client[client.choices[1]] >> x])

    search(length, space(KEY), checkpoint=tmp_path, max_evaluations=5)
    result = search(length, space(KEY), checkpoint=tmp_path)
    assert set(result.df.dropna(subset="x").client.map(lambda client: client.model)) == {"mini"}
    loaded = Result.load(tmp_path)
    for functions in {"client": clients()}, dict(zip(loaded.search_space["client"].choices, clients(), strict=True)):
        assert list(loaded.rebuild_optimizer(functions).optimize(length).df.value) == list(result.df.value)
    with pytest.raises(CheckpointError, match="all its 3 choices"):
        loaded.rebuild_optimizer({"client": clients() * 2})


def test_a_point_may_name_a_choice_by_an_equal_object_or_by_its_stored_label():
    client = ChoiceParameter("client", clients())
    assert client.find(Client("mini", KEY)) == client.find(codec.Label("<Client object> (2 of 3)")) == 1
    assert ChoiceParameter("client", [Client("mini", KEY), None]).find(Client("other", KEY)) is None
    with pytest.raises(ValueError, match="it is fixed"):
        FixedParameter("client", Client("mini", KEY)).to_columns(Client("other", KEY))


def test_earlier_choices_have_successors_only_where_that_is_certain():
    now = ChoiceParameter("client", clients())

    def successors(choices):
        return now.successors(ChoiceParameter("client", choices))

    labels = codec.decode(now.stored)
    assert successors(labels) == successors(clients()) == [0, 1, 2]
    assert successors(now.choices[::-1]) == successors(clients()[::-1]) == [2, 1, 0]
    assert successors([codec.revealing_label(each) for each in clients()[1:]]) == [1, 2]  # as format 1 holds them
    assert successors(codec.decode(ChoiceParameter("client", clients()[1:]).stored)) == [None, None]


def test_one_object_is_not_rebuilt_into_several_places(tmp_path):
    def objective(low, high, writer, reader):
        return len(writer.model) * low - len(reader.model) * high

    writer, reader, judge = clients()
    space = [low, high, FixedParameter("writer", writer), FixedParameter("reader", reader)]
    result = search(objective, space, method=Walk, judge=judge, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=r"'writer': \.\.\., 'reader': \.\.\., 'config.judge': \.\.\."):
        Result.load(tmp_path).rebuild_optimizer({"Walk": Walk, "<Client object>": writer})
    given = {"Walk": Walk, "writer": writer, "reader": reader, "config.judge": judge}
    for rebuilt in Result.load(tmp_path).rebuild_optimizer(given), result.rebuild_optimizer({"Walk": Walk}):
        assert rebuilt.config.judge is judge
        assert_same_rows(rebuilt.optimize(objective), result)


LARGE = {
    "dict": lambda password: {"text": "a" * 200_000, "password": password},
    "strings": lambda password: np.array(["a" * 10] * 5000 + [password]),
    "table": lambda password: pd.DataFrame({"text": ["a"] * 2000 + [password]}),
    "table in a list": lambda password: [pd.Series(["a"] * 2000 + [password])],
}


@pytest.mark.parametrize("make", LARGE.values(), ids=LARGE)
def test_the_digest_of_large_data_shows_a_change_but_costs_a_key_derivation(make, monkeypatch):
    one, other = (FixedParameter("data", make(password)) for password in ("first", "second"))
    assert one.stored == FixedParameter("data", make("first")).stored != other.stored
    monkeypatch.setattr(hashlib, "scrypt", lambda *_, **__: b"derived")
    assert b"derived".hex() in key_of(FixedParameter("data", make("third")).stored)


def test_no_digest_depends_on_an_attribute():
    one, other = (FixedParameter("data", ["a" * 200_000, Client("mini", key)]) for key in ("first", "second"))
    assert one.stored == other.stored and len(json.dumps(one.stored)) < 100


@pytest.mark.parametrize("make", [FixedParameter, lambda name, value: ChoiceParameter(name, [value, 1])])
def test_a_value_that_is_nested_without_end_is_refused(make):
    deep, circular = [], {}
    for _ in range(1500):
        deep = (deep,)
    circular["self"] = circular
    for value in deep, circular:
        with pytest.raises(ValueError, match=r"'data'.*nested more than 100 deep"):
            make("data", value)
