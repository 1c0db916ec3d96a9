"""Stored runs damaged at random: a CheckpointError or the right result, and nothing else."""

import contextlib
import functools
import json
import random
import shutil
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness.virtual_clock import VirtualExecutor
from hone_ray import (
    ASHA,
    CheckpointError,
    ChoiceParameter,
    Output,
    RangeParameter,
    Result,
    SearchSpace,
    codec,
    optimize,
)
from tests.support import assert_same_rows, box, rows

x, kind = RangeParameter("x", 0.1, 1, log=True), ChoiceParameter("kind", ["a", None, (1, 2)])
subset = ChoiceParameter("subset", [1, 2, 3], choose_n=2)
MIXED = SearchSpace([x, kind, subset], [x <= 0.9, Output("size") <= 0.8], [kind["a"] >> subset])
RUNS = {
    "pruned": {"search_space": MIXED, "method": "random", "pruner": ASHA(max_step=3)},
    "shards": {"search_space": MIXED, "method": "genetic", "population_size": 4, "islands": 2},
    "history": {"search_space": box(2), "method": "cmaes", "history": pd.DataFrame({"x0": [1], "x1": 2, "value": 3})},
    "contexts": {"search_space": box(2), "method": "creps", "contexts": [0.0, 1.0]},
}
ODD = [None, True, -1, 0, 1, 7, 10**9, 10**15, 10**400, -0.5, 1e308, "", "text", [], [[]], [None], {}, {"$": "array"}]
ODD += [{"$": "float", "text": "nan"}, {"$": "state", "name": "Gone", "fields": {}}, "NESTED", "DEEP"]
OPAQUE = {"cursor", "message", "messages", "exchange"}  # a method's own values, of which only it knows the form


def objective(trial, x=0.5, x0=0.0, **others):
    for step in 1, 2:
        trial.report(step, x + x0)
    return {"value": np.nan if trial.id == 4 else x + x0, "size": x}


def search(name, folder, budget=24, stop=99):
    options = {"seed": 0, "executor": VirtualExecutor(2), "callback": lambda result: result.evaluations >= stop}
    return optimize(objective, max_evaluations=budget, checkpoint=folder, **options, **RUNS[name])


@functools.cache
def intact(name):
    """The files of a run in three segments with digests, with a saved result among them; and the unbroken run."""
    with tempfile.TemporaryDirectory() as folder, mock.patch("hone_ray.storage.recorder.DIGEST_EVERY", 4):
        for stop in 5, 14, 18:
            search(name, folder, stop=stop).save(Path(folder, "saved"))
        files = {file.name: file.read_bytes() for file in sorted(Path(folder).iterdir()) if file.name != "lock"}
    return files, search(name, None)


def spoil_bytes(files, name, rng):
    data, lines = files[name], files[name].splitlines(keepends=True)
    at, i, j, other = rng.randrange(len(data)), *rng.choices(range(len(lines)), k=2), rng.choice(list(files))
    swapped = [lines[{i: j, j: i}.get(k, k)] for k in range(len(lines))]
    return rng.choice(
        [
            {name: data[:at]},
            {name: data[at:]},
            {name: data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]},
            {name: data[:at] + bytes(300) + data[at + 300 :]},
            {name: b"".join(swapped)},
            {name: b"".join(lines[:i] + lines[i + 1 :])},
            {name: b"".join([*lines[:i], lines[j], *lines[i:]])},
            {name: None},
            {name: files[other], other: data},
            {"journal-000004.jsonl": data},
        ]
    )


def odd_array(array, rng):
    if array.size and rng.random() < 0.5:
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(rng.choice([-1, 0, 9, 2e9, 1e300, np.nan])).astype(
                array.dtype
            )
        return codec.encode(array)
    other = rng.choice([array[:0], array[1:], array[None], array.T, np.concatenate([array, array]), array != 0])
    lies = [{}, {}, {"shape": [10**12, 0], "data": ""}, {"shape": [10**12]}, {"dtype": "O"}, {"dtype": "<U999999999"}]
    return codec.encode(other) | rng.choice(lies)


def odd(value, rng):
    """The value with one part changed or removed."""
    if type(value) is dict and value.get("$") == "array":
        return odd_array(codec.decode(value), rng)
    keys = [key for key in value if key not in OPAQUE] if type(value) is dict else []
    keys = range(len(value)) if type(value) is list else keys
    if not keys or rng.random() < 0.1:
        return rng.choice(ODD)
    key = rng.choice(keys)
    if rng.random() < 0.1:
        del value[key]
    else:
        value[key] = odd(value[key], rng)
    return value


def forge_record(files, name, rng):
    lines = files[name].splitlines(keepends=True)
    i = rng.choice([0, -1, rng.randrange(len(lines))])
    body = json.dumps(odd(json.loads(lines[i])["record"], rng), separators=(",", ":")).encode()
    body = body.replace(b'"NESTED"', b"[" * 600 + b"]" * 600).replace(b'"DEEP"', b"[" * 10**5 + b"]" * 10**5)
    lines[i] = b'{"crc":"%08x","record":%b}\n' % (zlib.crc32(body), body)
    return {name: b"".join(lines)}


def check(damage, seed, folder):
    rng = random.Random(seed)
    name = rng.choice(list(RUNS))
    files, unbroken = intact(name)
    target = rng.choice(list(files))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for file, data in (files | damage(files, target, rng)).items():
        if data is not None:
            (folder / file).write_bytes(data)
    honest = damage is spoil_bytes or target == "snapshot.json"
    with contextlib.suppress(CheckpointError, FileNotFoundError):
        result = Result.load(folder / "saved" if target == "saved" else folder)
        assert repr(result) and result._repr_html_() and result.evaluations >= 0 and len(result.front) <= len(result.df)
        result.save(folder / "again")
        if honest:
            assert rows(result).value.equals(rows(unbroken).value[result.df.index])
    if target != "saved":
        try:
            resumed = search(name, folder)
        except CheckpointError:
            assert not (target == "snapshot.json" and damage is forge_record)
        else:
            assert not honest or resumed.evaluations == Result.load(folder).evaluations == 24
            if honest and name != "pruned":  # pruning in parallel depends on timing
                assert_same_rows(resumed, unbroken)


@pytest.mark.parametrize(("damage", "cases"), [(spoil_bytes, 40), (forge_record, 80)])
def test_damage_gives_a_clear_error_or_the_right_result(damage, cases, tmp_path):
    for seed in range(cases):
        check(damage, seed, tmp_path / "run")
