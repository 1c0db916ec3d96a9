import math
import re
import tracemalloc
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hone_ray import CheckpointError, CommandObjective, Output, RangeParameter, SearchSpace, optimize
from hone_ray.command import measurements
from hone_ray.command.measurements import Scanner, compile_pattern, number

X = [RangeParameter("x", -1, 1)]
GAIN = r"gain\s*=\s*(\S+)"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(script, *arguments, **options):
    return CommandObjective(["sh", "-c", script, "sh", *arguments], **options)


def scanned(pattern, *pieces):
    scanner = Scanner({"a": compile_pattern(pattern)})
    for piece in pieces:
        scanner.feed(piece)
    return scanner.finish("it")[0].get("a")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *{"1.0D-3": 1e-3, "-.25d+02": -25, "5.": 5, "1.Q2": 100, "0.15-100": 0.15e-100, "2.5+101": 2.5e101}.items(),
        *{"0.12E 03": 120, "+Infinity": math.inf, "-nan(ind)": math.nan, "NaN": math.nan}.items(),
        *dict.fromkeys(["5-100", "1.5-2", "1.0E+00-2.0E+00", "1,5", "3m", "1.0e", "", "****"]).items(),
    ],
)
def test_numbers(text, value):
    assert repr(number(text)) == repr(value and float(value))


@given(st.floats(allow_nan=False), st.sampled_from("eEdDQ"))
def test_every_digit_is_read(value, letter):
    assert number(f"{value:.17E}".replace("E", letter)) == value


@pytest.mark.parametrize(
    ("pattern", "text", "value"),
    [
        (GAIN, b"gain = 1\ngain = 2\ndone", 2),
        (GAIN, b"gain = ***\n\xff gain=  2.5,", 2.5),
        (r"^gain (.+)$", b"\xef\xbb\xbfgain 3 \r\nloop gain 4\r\n", 3),
        (r"gain\n-+\n(\S+)", b"gain\r\n---\r\n7", 7),
        (r"gain=([-\d.]+)", b"gain=-1.5D-03 dB", -1.5e-3),
        (r"gain=([\d.]+)", b"gain=1.500-100.250", 1.5),
        (r"gain=([\d.]+)", b"gain=1.5-100 Hz", 1.5),
        (r"gain=([\d.]+)", b"gain=0.1500-100", 0.15e-100),
        (r"gain=([-\d.]+)", b"gain=1.5e 20", 1.5),
        (r"gain=([\d.]+)e-3", b"gain=1.5e-3", 1.5),
        (r"(?:a|\()[(=](-?\d+(\.\d*)?(e-?\d+)?)", b"a=2.5e1dB", 25),
        (re.compile(GAIN, re.IGNORECASE), b"GAIN=4", 4),
    ],
)
def test_the_last_match_counts(pattern, text, value):
    assert scanned(pattern, text) == value


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from(["g=1\n", "g=22 ", "g=\r\n333\r\n", "xg=4\n", "é", "\n", " " * 9, "5 66 "]), max_size=60),
    st.sampled_from([r"g=\s?(\d+)", r"^g=(\d+)$", r"(?<=xg=)(\d)", r"(\d+)", r"\d (\d+)"]),
    st.integers(1, 40),
)
def test_a_stream_gives_what_the_whole_text_would(words, pattern, size):
    data = "".join(words).encode()
    expected = re.findall(pattern, "".join(words).replace("\r\n", "\n"), re.MULTILINE)
    with mock.patch.multiple(measurements, MAX_MATCH=10, _CONTEXT=4):
        found = scanned(pattern, *(data[at : at + size] for at in range(0, len(data), size)))
    assert found == (float(expected[-1]) if expected else None)


def test_a_number_is_never_cut_by_the_window():
    assert scanned(GAIN, b"gain = 1\ngain = 0.", *[b"0" * (1 << 16)] * 60, b"1") is None


def test_long_output_needs_little_memory():
    noise = "yes step | head -c 10000000"
    objective = shell(f"echo gain=1; {noise}; echo gain=2; {noise} | tr -d '\\n'", outputs={"value": GAIN})
    tracemalloc.start()
    try:
        assert objective() == {"value": 2} and tracemalloc.get_traced_memory()[1] < 14_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo ready", r"sh gave no 'gain': nothing in its standard output matches 'gain\s*=\s*(\S+)'"),
        (
            "echo gain = 1; echo gain = failed",
            "gave no 'gain': its standard output has 'failed', which is not a number",
        ),
        ("echo 'gain = *****'", "too wide for its field"),
        ("echo gain = 1", "sh wrote no file {scratch}/out:"),
        ('echo gain = 1; mkfifo "$1/out"', "sh wrote no file"),
        ('echo gain = 1; : > "$1/out"', "gave no 'size': nothing in {scratch}/out matches"),
        ("echo gain = 1; exit 2", "exited with status 2"),
    ],
)
def test_a_missing_measurement_gives_its_reason(script, words):
    with pytest.raises(ChildProcessError, match=re.escape(words)):
        shell(script, "{scratch}", outputs={"gain": GAIN, "size": {"file": "{scratch}/out", "pattern": "(.+)"}})()


def test_what_an_earlier_evaluation_wrote_is_not_read():
    objective = shell('eval "$1"', "{code}", outputs={"value": {"file": "out", "pattern": GAIN}})
    for code, value in [*[("echo gain=1 >out", 1)] * 5, ("printf gain=3 >out", 3), ("echo gain=31 >out", 31)]:
        assert objective(code=code) == {"value": value}
    assert objective(code="echo gain=4 >>out") == {"value": 4}
    for code, words in ("true", "left from before"), ("echo diverged >>out", "nothing in out matches"):
        with pytest.raises(ChildProcessError, match=words):
            objective(code=code)


@pytest.mark.parametrize("executor", ["inline", "processes"])
def test_a_program_runs_in_its_kept_folder_with_its_own_braces(executor):
    Path("deck").write_text("x=<% x %> id=<%trial.id:03d%> {x} {{vdd}}\n")
    Path("sim").write_text("#!/bin/sh\ncp in fort.7; echo took $1 >&2")
    Path("sim").chmod(0o755)
    outputs = {"value": {"file": "fort.7", "pattern": r"x=(\S+)"}, "t": {"file": "/dev/stderr", "pattern": "took (.*)"}}
    objective = CommandObjective(
        ["./sim", "<%trial.id%>.{trial.id}"], {"in": "deck"}, "{trial.dir}", outputs=outputs, delimiters=("<%", "%>")
    )
    result = optimize(objective, X, method="random", max_evaluations=3, executor=executor, workers=2, checkpoint="run")
    assert result.df["value"].equals(result.df["x"]) and result.df["t"].tolist() == [0, 1.1, 2.2]
    assert (result.dir(2) / "in").read_text().endswith(" id=002 {x} {{vdd}}\n")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": {"value": "gain = (.*"}}, "The output 'value': 'gain = (.*' is not a regular expression"),
        ({"outputs": {"value": r"gain = \S+"}}, "has no group"),
        ({"outputs": {"value": r"(gain|a0) = (\S+)"}}, "several groups"),
        ({"outputs": {"value": "\bgain (.*)"}}, "backspace"),
        ({"outputs": {"value": 3}}, "give a regular expression"),
        ({"outputs": [GAIN]}, "maps names to patterns"),
        ({"outputs": {"value": {"path": "out", "pattern": GAIN}}}, "give the keys"),
        ({"outputs": {"value": {"file": "{scrach}/out", "pattern": GAIN}}}, "Did you mean 'scratch'"),
        ({"outputs": {"value": {"file": "{trial.dir}/out", "pattern": GAIN}}}, "does not give it {trial.dir}"),
        ({"outputs": {"value": GAIN, "gain": {"file": "out", "pattern": GAIN}}}, "would all write out"),
        ({"outputs": {"gain": GAIN}}, "needs the output 'value'"),
        ({"outputs": {"value": GAIN, "Gain": GAIN}}, "Did you mean 'Gain'"),
        ({"delimiters": "<>"}, "two strings"),
        ({"delimiters": ("<%", "")}, "two strings"),
        (
            {"delimiters": ("<%", "%>"), "templates": {"in": "deck"}},
            "line 2 of the template 'deck', the placeholder <%2*x%>",
        ),
        ({"delimiters": ("<%", "%>"), "templates": {"in": "wide"}}, "UTF-16"),
        ({"cwd": "{scratch}/case"}, "cwd is a folder"),
    ],
)
def test_mistakes_are_refused_before_any_call(options, words):
    Path("deck").write_text("<%x%>\n<% 2*x %>")
    Path("wide").write_text("<%x%>", "utf-16")
    space = SearchSpace(X, [Output("gain") >= 1])
    with pytest.raises((TypeError, ValueError), match=re.escape(words)):
        optimize(shell("touch ran", "{x}", "{scratch}", **options), space, max_evaluations=1, workers=2)
    assert not Path("ran").exists()


def test_a_changed_pattern_is_another_objective():
    def run(**outputs):
        objective = shell("echo gain=1 loss=1", "{x}", outputs=outputs)
        return optimize(objective, X, method="random", max_evaluations=1, checkpoint="run")

    run(value=GAIN, loss="loss=(.)")
    assert run(loss="loss=(.)", value={"pattern": GAIN}).best_outputs == {"loss": 1}
    with pytest.raises(CheckpointError, match="another objective"):
        run(value="loss=(.)", loss="loss=(.)")


def test_a_script_is_found_from_a_private_folder_unless_it_is_a_template():
    Path("sim.sh").write_text(". ./in.sh; echo gain=$x > out")
    Path("in.sh").write_text("x={x}")
    options = {"templates": {"in.sh": "in.sh"}, "cwd": "{scratch}", "outputs": {"a": {"file": "out", "pattern": GAIN}}}
    assert CommandObjective(["sh", "sim.sh"], **options)(x=2) == {"a": 2}
    assert CommandObjective(["sh", "-c", '. "./$0"; . "$1"', "in.sh", "sim.sh"], **options)(x=3) == {"a": 3}


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=40), st.integers(1, 50))
@settings(max_examples=30)
def test_all_matches_are_read_once_across_windows(values, size):
    text = "".join(f"gain = {value!r}\n" for value in values).encode()
    with mock.patch.object(measurements, "MAX_MATCH", 40):
        scanner = Scanner({"a": compile_pattern(GAIN)}, {"a"})
        for start in range(0, len(text), size):
            scanner.feed(text[start : start + size])
        assert scanner.finish("it") == ({"a": values}, [])


def test_a_program_is_fitted_by_its_residuals():
    misfits = 'BEGIN {{ for (t = 1; t < 4; t++) printf "misfit %.9e\\n", exp(x * t) - exp(t / 2) }}'
    outputs = {"residuals": {"pattern": r"misfit (\S+)", "all": True}}
    result = optimize(CommandObjective(["awk", "-v", "x={x}", misfits], outputs=outputs), X, max_evaluations=12, seed=0)
    assert result.best_params["x"] == pytest.approx(0.5, abs=1e-5) and len(result.best_outputs["residuals"]) == 3


def test_one_match_that_is_no_number_spoils_a_list():
    scanner = Scanner({"a": compile_pattern(GAIN)}, {"a"})
    scanner.feed(b"gain = 1\ngain = failed\ngain = 3")
    assert scanner.finish("it") == ({}, ["gave no 'a': it has 'failed', which is not a number"])


@pytest.mark.parametrize(
    ("outputs", "message"),
    [({"residuals": GAIN}, "For a sum of squares"), ({"value": {"pattern": GAIN, "all": True}}, "needs one number")],
)
def test_a_list_is_not_taken_for_a_number(outputs, message):
    with pytest.raises(ValueError, match=message):
        optimize(shell("echo gain = $1", "{x}", outputs=outputs), X, max_evaluations=1)


def test_measurements_are_subtracted_from_all_matches():
    def simulator(measured, name="residuals", **fields):
        output = {"pattern": r"T = (\S+)", "all": True, "measured": measured, **fields}
        return shell('echo "T = $1"; echo "T = 5"', "{x}", outputs={name: output})

    result = optimize(simulator([0.5, 4]), X, max_evaluations=6, seed=0, checkpoint="run")
    assert result.best_outputs["residuals"].tolist() == pytest.approx([0, 1], abs=1e-3)
    with pytest.raises(ValueError, match="'residuals' is an array in each row"):
        result.predict({"x": 0}, output="residuals")
    with pytest.raises(CheckpointError, match="has changed"):
        optimize(simulator([0.6, 4]), X, max_evaluations=7, seed=0, checkpoint="run")
    with pytest.raises(ChildProcessError, match="a length of 2, and 'measured' has 3"):
        simulator([1, 2, 3])(x=0)
    for wrong in "m.csv", [], [1, math.nan], 3:
        with pytest.raises(TypeError, match="a list of finite numbers"):
            simulator(wrong)
    with pytest.raises(ValueError, match="needs 'all'"):
        simulator([1], all=False)
    for options in {}, {"objectives": {"misfit": "minimize"}}:
        with pytest.raises(ValueError, match="name it 'residuals'"):
            optimize(simulator([1, 2], "misfit"), X, max_evaluations=1, **options)
