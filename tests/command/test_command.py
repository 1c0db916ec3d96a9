import json
import os
import signal
import sys
import tempfile

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hone_ray import (
    CheckpointError,
    ChoiceParameter,
    CommandObjective,
    EvaluationFailed,
    ObjectiveError,
    RangeParameter,
    SearchSpace,
    optimize,
)
from hone_ray.command.pattern import parse, spell
from tests.support import slow, start_script, wait_until

X = [RangeParameter("x", -1, 1)]
# Starts a child, and one that leaves the session and its parent. Then it notes the three ids and its folder.
FAMILY = """
sleep 300 & child=$!
stray=$(setsid sleep 300 >/dev/null 2>&1 & echo $!)
echo $$ $child $stray "$1" > draft; mv draft family
wait
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shell(script, *arguments, **options):
    return CommandObjective(["sh", "-c", script, "sh", *arguments], **options)


def arguments_of(tmp_path, arguments, **params):
    shell('printf "%s\\0" "$@" > seen; echo 0', *arguments)(**params)
    return (tmp_path / "seen").read_text().split("\0")[:-1]


def wait_for_the_end_of_the_family(tmp_path):
    *pids, scratch = (tmp_path / "family").read_text().split()

    def gone(pid):
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(gone, pids)) and not os.path.exists(scratch), 30)


@pytest.mark.parametrize("executor", ["inline", "processes"])
def test_it_runs_where_it_was_defined_and_passes_every_digit(tmp_path, monkeypatch, executor):
    (tmp_path / "sim.sh").write_text('echo working; echo "{\\"value\\": $1, \\"seed\\": $2}"')
    objective = CommandObjective(["sh", "sim.sh", "{x}", "{trial.seed}"])
    monkeypatch.chdir("/")
    df = optimize(objective, X, method="random", max_evaluations=8, executor=executor, workers=1).df
    assert (df["value"] == df["x"]).all() and df["seed"].nunique() == 8


@pytest.mark.parametrize(
    ("printed", "value"),
    [(r"1.5\n\n", 1.5), (r"50%%\r-2e-3\r\n", -0.002), (r"\377\376\n 1.5D+03 ", 1500), ('{"value": 1}', {"value": 1})],
)
def test_the_last_line_is_the_value(printed, value):
    assert shell(f"printf '{printed}'")() == value


@pytest.mark.parametrize(
    ("script", "error", "words"),
    [
        (
            "seq 100000 >&2; echo 1; exit 3",
            ChildProcessError,
            r"(?s)status 3:.{,2001}100000\nIts standard output ended with:\n1$",
        ),
        ("kill -9 $$", ChildProcessError, "was killed"),
        ("true", ChildProcessError, "printed nothing"),
        ("echo 1; echo loss: 1", ChildProcessError, "'loss: 1' last, not a number"),
        ("head -c 2000000 /dev/zero | tr '\\0' 1", ChildProcessError, "last line of more than"),
        ("echo diverged >&2; echo NaN", EvaluationFailed, "printed nan:\ndiverged"),
    ],
)
def test_a_failure_says_why(script, error, words):
    with pytest.raises(error, match=words):
        shell(script)()


def test_failures_are_rows_and_a_missing_program_stops_the_run():
    objective = shell('case $1 in -*) echo negative >&2; exit 1;; esac; echo "$1"', "{x}")
    df = optimize(objective, X, method="random", max_evaluations=20, seed=0).df
    assert ((df["status"] == "failed") == (df["x"] < 0)).all() and df["error"].dropna().str.endswith("negative").all()
    with pytest.raises(ObjectiveError, match="no-such-program"):
        optimize(CommandObjective(["no-such-program", "{x}"]), X, method="random", max_evaluations=1000)


def test_a_label_stays_one_argument(tmp_path):
    label = "a b; touch hacked $(touch hacked) {x} '\"\n*"
    assert arguments_of(tmp_path, ["{mode}"], mode=label, x=1) == [label]
    assert not (tmp_path / "hacked").exists()


def test_a_parameter_that_is_off_drops_its_group(tmp_path):
    arguments = ["-v", "--a", "{a}", "--b={b}", ["--size", "{a}", "{b}"], "-q", ["{c}"], "--d", "{d}", "{d}.txt"]
    assert arguments_of(tmp_path, arguments, b=2) == ["-v", "--b=2", "-q"]
    assert arguments_of(tmp_path, arguments, a=1, b=2, c=None, d=[3, 4]) == [
        *("-v", "--a", "1", "--b=2", "--size", "1", "2", "-q", "None", "--d", "3", "4", "3,4.txt")
    ]


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("{x:.1f} {{x}} {{{x}}}", "0.2 {x} {0.25}"),
        ('{"a": {"b": {x}}}', '{"a": {"b": 0.25}}'),
        ('{{"a": {{"b": {x}}}}}', '{"a": {"b": 0.25}}'),
        ('{"a": {"b": "{{x}}"}}', '{"a": {"b": "{x}"}}'),
        ("{print $1} {} {x: 1}", "{print $1} {} {x: 1}"),
    ],
)
def test_braces(text, filled):
    assert parse([text])[0].fill({"x": 0.25}) == filled


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_float_arrives_exactly_and_never_looks_like_an_option(value):
    text = spell(value, "")
    assert float(text) == value and not (text.startswith("-") and "e" in text)


def test_templates_fill_a_private_folder_that_is_then_removed(tmp_path):
    (tmp_path / "deck").write_bytes(b"\xe9 {x}\r\ngamma {gamma}\r\nend")
    script = 'cp "$1/in/deck" seen; echo "{\\"value\\": 0, \\"at\\": \\"$1\\"}"'
    objective = shell(script, "{scratch}", templates={"in/deck": "deck"})
    folders = {objective(x=1)["at"] for _ in range(2)}
    assert (tmp_path / "seen").read_bytes() == b"\xe9 1\r\nend"
    assert len(folders) == 2 and not any(map(os.path.exists, folders))


@pytest.mark.parametrize(
    ("command", "templates", "words"),
    [
        ("sim {x}", None, "Give a list"),
        (["sim {x}"], None, "Give a list"),
        (["touch", "ran", "{xx}"], None, r"\{xx\} is not a parameter. Did you mean 'x'"),
        (["touch", "ran", "{x:d}"], None, "cannot show -1.0"),
        (["touch", "ran", "{scratch}"], {"in": "deck"}, r"\{width\} is not a parameter"),
        (["touch", "ran"], {"in": "deck"}, "where its files are"),
        (["touch", "ran", "{scratch}"], {"../in": "deck"}, "inside the scratch folder"),
    ],
)
def test_mistakes_are_refused_before_any_evaluation(tmp_path, command, templates, words):
    (tmp_path / "deck").write_text("{width}")
    with pytest.raises((TypeError, ValueError), match=words):
        optimize(CommandObjective(command, templates), X, max_evaluations=1)
    assert not (tmp_path / "ran").exists()


def test_a_name_that_no_placeholder_can_hold_is_refused():
    with pytest.raises(ValueError, match="rename 'adam/rate'"):
        CommandObjective(["sim", "--rate={adam/rate}"]).check_space(SearchSpace([RangeParameter("adam/rate", 0, 1)]))


def test_the_program_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "say").symlink_to("/bin/echo")
    assert CommandObjective(["~/say", "{x}"])(x=1.5) == 1.5


def test_an_unused_parameter_is_named_unless_it_is_a_switch(caplog):
    switch, y = ChoiceParameter("switch", [0, 1]), RangeParameter("y", 0, 1)
    CommandObjective(["sim", "{y}"]).check_space(SearchSpace([*X, switch, y], conditions=[switch[1] >> y]))
    assert "no placeholder for x, so" in caplog.text


def test_a_changed_script_or_command_is_another_objective(tmp_path):
    def run(source, *more):
        (tmp_path / "sim.py").write_text(source)
        objective = CommandObjective([sys.executable, "-S", "sim.py", "{x}", *more])
        return optimize(objective, X, method="random", max_evaluations=1, checkpoint="run")

    run("print(1)")
    assert run("print( 1 )  # the same").best_value == 1
    for changed in ["print(2)"], ["print(1)", "--fast"]:
        with pytest.raises(CheckpointError, match="another objective"):
            run(*changed)


def test_a_child_left_behind_neither_delays_nor_survives(tmp_path):
    assert shell('sleep 300 & echo $! "$1" > family; echo 1', "{scratch}")() == 1
    wait_for_the_end_of_the_family(tmp_path)


@linux
def test_a_timeout_ends_the_whole_tree(tmp_path):
    objective = shell(f'[ "$2" = 0 ] || {{ echo 1; exit; }}; {FAMILY}', "{scratch}", "{trial.id}", "{x}")
    result = optimize(objective, X, method="random", max_evaluations=2, timeout=2)
    assert result.df["status"].tolist() == ["timeout", "ok"]
    wait_for_the_end_of_the_family(tmp_path)


@linux
@pytest.mark.parametrize(("executor", "number"), [("inline", 2), ("inline", 9), ("processes", 9), slow("ray", 2)])
def test_nothing_outlives_ctrl_c_or_a_killed_driver(tmp_path, executor, number):
    source = f"""
        from hone_ray import *
        objective = CommandObjective(["sh", "-c", {json.dumps(FAMILY)}, "sh", "{{scratch}}", "{{x}}"])
        optimize(objective, [RangeParameter("x", 0, 1)], method="random", max_evaluations=1, executor={executor!r})
    """
    with tempfile.TemporaryFile() as log:
        driver = start_script(
            tmp_path,
            source,
            stdout=log,
            stderr=log,
            env={**os.environ, "TMPDIR": str(tmp_path)} if executor == "inline" else None,
        )
        try:
            wait_until((tmp_path / "family").exists, 120)
        finally:
            driver.send_signal(number)
        assert driver.wait(60) == (0 if number == signal.SIGINT else -number)
    wait_for_the_end_of_the_family(tmp_path)
