"""Users' tables damaged at random: a ValueError, or only rows that the table really had."""

import contextlib
import datetime
import decimal
import functools
import random
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hone_ray import ChoiceParameter, Output, RandomSearch, RangeParameter, SearchSpace, optimize
from hone_ray.session.by_sheet import changes
from hone_ray.tables.export import export
from hone_ray.tables.related import read_related
from hone_ray.tables.rows import read_points
from hone_ray.tables.worksheet import write_worksheet

x, n = RangeParameter("x", 1e-3, 2000, log=True), RangeParameter("n", 1, 9, integer=True)
kind, width = ChoiceParameter("kind", ["a", "=b, c", None, (1, 2)]), ChoiceParameter("width", [16, 64, 32])
subset = ChoiceParameter("subset", [1, 2, 3], choose_n=2)
SPACE = SearchSpace([x, n, kind, width, subset], [Output("size") <= 8], [kind["a"] >> subset])
CONFIG = RandomSearch(SPACE).config
WORDS = ["#DIV/0!", "1.2.3", "12 kg", "1e", "0x10", "1_0", "\0", "²", "[1, 2", "[" * 500, "{[]: 1}", "Total", "é\n;"]
TEXTS = [*WORDS, "", " ", "-", "nan", "inf", "-inf", "1e999", "9" * 5000, "-1", "0", "1,5", "1.250", "٣", "True", "'"]
TEXTS += ["failed", "pruned", "pending", "withdrawn", "[(1e999, 1)]", "[(1, 2), (0, 1)]", "[[1, 2]]", "None", "[1, 1]"]
OBJECTS = [None, pd.NA, pd.NaT, np.nan, np.inf, 10**400, 1e308, -1, True, 1j, b"1", [], [[1], 2], {"a": []}, {1}, abs]
OBJECTS += [np.zeros(2), np.zeros((2, 2)), np.array(1.0), datetime.date.max, decimal.Decimal("NaN"), "\ud800", *TEXTS]
NAMES = ["", "x", "X", "value", "status", "state", "curve", "variance", "residuals", "context_0", "feasible", "id"]
NAMES += ["training_iteration", "done", "outdated", "front", "params_x", "system_attrs_constraints", "error", "metrics"]


def objective(trial, x, n, **others):
    for step in 1, 2:
        trial.report(step, x + 1 / step)
        if trial.id == 2:
            trial.prune()
    return {"value": np.nan if trial.id == 4 else x + n, "size": n, "note": "a, b\nc"}


def asked():
    optimizer = RandomSearch(SPACE, seed=0)
    optimizer.ask(8)
    return optimizer


@functools.cache
def intact():
    """A run, and by name its exports and a sheet that is filled in with its results."""
    result = optimize(objective, SPACE, method="random", seed=0, max_evaluations=8, executor="inline")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in "csv", "json", "parquet":
            export(result, Path(folder, f"rows.{suffix}"))
        write_worksheet(result.table, np.arange(8), ["size"], sheet := Path(folder, "sheet.csv"))
        header, *lines = sheet.read_text().splitlines()
        filled = [
            f'{line[:-5]}{value},{size},"ok"' for line, value, size in zip(lines, range(8), result.df.n, strict=True)
        ]
        sheet.write_text("\n".join([f'{header},"remark"', *filled, ""]))
        return result, {file.name: file.read_bytes() for file in sorted(Path(folder).iterdir())}


def cells_in(data):
    return [found.span() for found in re.finditer(rb'"[^"]*"|[^,\r\n]+', data)]


def spoil_layout(data, rng):
    """Damage that makes no other valid number or choice, so that no row may change."""
    lines, (start, end) = data.splitlines(keepends=True), rng.choice(cells_in(data))
    at, (i, j) = rng.randrange(len(data)), rng.choices(range(len(lines)), k=2)
    return rng.choice(
        [
            data[:at],
            data[at:],
            data[:at] + bytes(100) + data[at + 100 :],
            b"".join(lines[:i] + lines[i + 1 :]),
            b"".join([*lines[:i], lines[j], *lines[i:]]),
            data[:start] + b'"%b"' % rng.choice(WORDS).encode() + data[end:],
            data[:start] + b"," + data[start:],
            data[:start] + b'"' + data[start:],
        ]
    )


def spoil_cells(data, rng):
    for _ in range(rng.randint(1, 3)):
        cells = cells_in(data)
        start, end = rng.choice(cells[: rng.choice([12, None])])
        text = rng.choice([*TEXTS, *NAMES]).encode()
        data = data[:start] + rng.choice([text, b'"%b"' % text, rng.randbytes(1)]) + data[end + rng.choice([0, 0, 1]) :]
    return data


def spoil_frame(frame, rng):
    frame = frame.copy()
    for _ in range(rng.randint(1, 3)):
        at, odd, edit = rng.randrange(frame.shape[1]), rng.choice(OBJECTS), rng.random()
        if edit < 0.6:
            cells = frame.iloc[:, at].to_numpy(object, copy=True)
            for row in rng.sample(range(len(frame)), rng.choice([1, len(frame)])):
                cells[row] = odd
            frame.isetitem(at, pd.Series(cells, frame.index, object))
        elif edit < 0.85:
            frame.columns = [rng.choice([*NAMES, 0, None]) if i == at else name for i, name in enumerate(frame)]
        else:
            frame = frame.drop(columns=frame.columns[at]).set_axis(rng.choices(range(4), k=len(frame)))
    return frame


@contextlib.contextmanager
def clearly_refused(source):
    """Our errors say which file they are about, and no library's text stands alone."""
    try:
        yield
    except ValueError as error:
        while error.__context__:
            error = error.__context__
        frame = error.__traceback__
        while frame.tb_next:
            frame = frame.tb_next
        is_of_the_file = not isinstance(source, pd.DataFrame) and re.search(
            "Unicode|JSON|Arrow|OSError", repr(type(error))
        )
        is_ours = "hone_ray" in frame.tb_frame.f_globals["__name__"] and "raise" in raising_line(frame)
        assert is_of_the_file or is_ours, error


def raising_line(frame):
    import linecache

    return linecache.getline(frame.tb_frame.f_code.co_filename, frame.tb_lineno)


def scored(points, values):
    return {
        np.nan_to_num(np.append(point, value), nan=-1).tobytes() for point, value in zip(points, values, strict=True)
    }


def check(damage, seed, folder):
    rng = random.Random(seed)
    result, files = intact()
    name = rng.choice(list(files))
    if damage is spoil_frame:
        name, source = "", spoil_frame(result.df, rng)
    else:
        (source := folder / name).write_bytes(damage(files[name], rng))
    table, is_true = result.table, damage is spoil_layout and name != "rows.parquet"
    if name == "sheet.csv":
        with clearly_refused(source):
            rows = changes(source, (by_hand := asked()._ask_tell())).rows
            by_hand.tell_all(rows)
            told = by_hand.session.result()
            assert repr(told)
            if is_true:
                found = told.table.points[told.ids], told.table.values[told.ids]
                assert scored(*found) <= scored(table.points[:8], range(8))
        return
    with clearly_refused(source):
        read = RandomSearch(SPACE, history=source).result()
        read.save(folder / "saved")
        assert repr(read) and len(type(read).load(folder / "saved").df) == len(read.df)
        if is_true:
            ok = read.ids[np.isfinite(read.table.values[read.ids, 0])]
            assert scored(read.table.points[ok], read.table.values[ok]) <= scored(table.points[:8], table.values[:8])
    with clearly_refused(source):
        (run,) = read_related([source], SPACE, CONFIG)
        assert type(run).load(run.dump(), SPACE.dimension, 1).rows <= 9 and not np.isinf(run.unit).any()
        assert ((run.ranks >= 0) & (run.ranks <= 1)).all()
    if name == "rows.csv":
        with clearly_refused(source):
            assert len(read_points(source, SPACE)) <= 17


@pytest.mark.parametrize("damage", [spoil_layout, spoil_cells, spoil_frame])
def test_damage_gives_a_clear_error_or_true_rows(damage, tmp_path):
    for seed in range(20):
        check(damage, seed, tmp_path)
