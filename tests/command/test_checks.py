import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hone_ray import ChoiceParameter, CommandObjective, FixedParameter, RangeParameter, SearchSpace, optimize
from hone_ray.command.pattern import spell

KIND, LAYERS = ChoiceParameter("kind", list("abc")), RangeParameter("layers", 1, 3, integer=True)
W, G, H, B, SECOND, THIRD = (RangeParameter(name, 0, 1) for name in ("w", "g", "h", "b", "second", "third"))
VDD = FixedParameter("vdd", 1.8)
SPACE = SearchSpace(
    [KIND, LAYERS, W, G, H, B, SECOND, THIRD, VDD],
    conditions=[KIND["a"] >> G, KIND["a"] >> H, KIND["b", "c"] >> B, (LAYERS >= 2) >> SECOND, (LAYERS >= 3) >> THIRD],
)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_template(text, encoding="utf-8"):
    with open("amp.cir", "w", encoding=encoding) as file:
        file.write(text)
    return CommandObjective(["sh", "-c", 'cp "$1" ran; echo 0', "sh", "{scratch}/in"], {"in": "amp.cir"})


@pytest.mark.parametrize(
    ("line", "off", "lost"),
    [
        (".param w={w} g={g}", "g", "w"),
        ("{kind} {g}", "g", "kind"),
        ("{vdd} {g}", "g", "vdd"),
        ("{g} {b}", "b", "g"),
        ("{second} {third}", "third", "second"),
        ("{w} {second}\n{w} {g}", "second", "w"),
    ],
)
def test_a_line_that_would_take_a_parameter_along_is_refused(tmp_path, line, off, lost):
    with pytest.raises(ValueError, match=f"'{off}' is off, line 2 of the template 'amp.cir' .* never gets '{lost}'"):
        optimize(with_template(f"* amplifier\n{line}\n"), SPACE, max_evaluations=5)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text", ["{g} {h}", "{w}\n{w} {g}", "{w} {g}\n{w} {b}", "{second}\n{second} {third}", "{g} {scratch} {trial.id}"]
)
def test_lines_that_lose_nothing_run(text):
    df = optimize(with_template(text), SPACE, method="random", max_evaluations=12, seed=0).df
    assert (df["status"] == "ok").all()


@pytest.mark.parametrize("arguments", [[["--size", "{w}", "{g}"]], ["--size", "{w}x{g}"], ["-c", "sim {w} {g}"]])
def test_a_group_of_arguments_that_would_take_a_parameter_along_is_refused(arguments):
    objective = CommandObjective(["sim", *arguments])
    for attempt in lambda: objective.check_space(SPACE), lambda: objective(w=1):
        with pytest.raises(ValueError, match=r"'g' is off, the command's '-.*\{g\}' .* never gets 'w'"):
            attempt()


def test_the_templates_folder_cannot_be_dropped(tmp_path):
    (tmp_path / "deck").write_text("{w}")
    with pytest.raises(ValueError, match="never gets 'scratch'"):
        CommandObjective(["sim", ["{scratch}/in", "{g}"]], {"in": "deck"}).check_space(SPACE)


def test_a_loss_is_found_in_a_rare_corner():
    chain = [ChoiceParameter(f"c{i}", range(10)) for i in range(12)]
    deep = SearchSpace(chain, conditions=[above[7] >> below for above, below in itertools.pairwise(chain)])
    with pytest.raises(ValueError, match="never gets 'c10'"):
        with_template("{c10} {c11}").check_space(deep)
    with pytest.raises(ValueError, match="never gets 'w'"):
        with_template("{w} {g}").check_space(SearchSpace([W, H, G], conditions=[(W + H >= 1e-9) >> G]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_a_command_is_refused_just_if_some_point_loses_a_value(data):
    parameters = [ChoiceParameter(f"p{i}", range(3)) for i in range(5)]
    conditions = [
        data.draw(st.sampled_from(parameters[:i]))[tuple(data.draw(st.sets(st.integers(0, 2), min_size=1)))] >> each
        for i, each in enumerate(parameters)
        if i and data.draw(st.booleans())
    ]
    space = SearchSpace(parameters, conditions=conditions)
    groups = data.draw(st.lists(st.sets(st.sampled_from(space.names), min_size=1, max_size=2), max_size=5))
    points = space.decode(space.from_unit(np.array(list(itertools.product([0.1, 0.5, 0.9], repeat=5)))))
    loses = any(
        set().union(*groups) & set(point) != set().union(*(group for group in groups if group <= set(point)))
        for point in points
    )
    objective = CommandObjective(["sim", *([f"{{{name}}}" for name in sorted(group)] for group in groups)])
    try:
        objective.check_space(space)
    except ValueError as error:
        assert loses and "never gets" in str(error)
    else:
        assert not loses


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("V1 in 0 {supply}", r"\{supply\} is not a parameter.* write \{\{supply\}\}"),
        ("{w:d}", r"\{w:d\} cannot show 0.0"),
        ("{w:.0f}", r"\{w:.0f\} rounds"),
    ],
)
def test_a_templates_mistake_names_its_line(text, words):
    with pytest.raises(ValueError, match=f"In line 3 of the template 'amp.cir', .*{words}") as caught:
        with_template(f"{{b}}\r\n\r\n{text}").check_space(SPACE)
    assert "command" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_template_whose_placeholders_cannot_be_read_is_refused(encoding):
    with pytest.raises(ValueError, match=r"template 'amp.cir' is in UTF-16.* Save it as UTF-8"):
        with_template("* amplifier\r\nw={w}\r\n", encoding).check_space(SPACE)


def test_templates_are_regular_files_and_make_one_file_each(tmp_path):
    (tmp_path / "deck").write_text("{w}")
    with pytest.raises(ValueError, match="not a regular file"):
        CommandObjective(["sim", "{scratch}"], {"in": "/dev/null"})
    with pytest.raises(ValueError, match="make the same file"):
        CommandObjective(["sim", "{scratch}"], {"in": "deck", "./in": "deck"})


@pytest.mark.parametrize(
    ("parameter", "spec", "words"),
    [
        (RangeParameter("x", 1e-6, 1e-2, log=True), ".3f", "rounds 1e-06 to 0.000"),
        (RangeParameter("x", 0.001, 1), ".2f", "rounds 0.001 to 0.00"),
        (RangeParameter("x", 0, 1e-9), "f", "rounds 1e-09 to 0.000000"),
        (RangeParameter("x", 1000, 1000.001), "g", "rounds 1000.001 to 1000"),
        (RangeParameter("x", 0, 0.02), ">8.0%", "rounds"),
        (RangeParameter("x", 0, 100, step=0.25), ",.1f", "rounds"),
        (RangeParameter("x", 1, 10**7, integer=True), "g", "rounds"),
        (ChoiceParameter("x", [0.1, 0.25]), ".1f", "rounds 0.25 to 0.2"),
        (ChoiceParameter("x", [[0.1, 0.25]]), ".1n", "rounds 0.25 to 0.2"),
        (ChoiceParameter("x", ["adam", "adamw"]), ".4", "shows both 'adam' and 'adamw'"),
        (ChoiceParameter("x", [1, "1"]), "", "shows both 1 and '1'"),
        (FixedParameter("x", 1e-9), ".6f", "rounds 1e-09 to 0.000000"),
    ],
)
def test_a_format_that_changes_the_values_is_refused(parameter, spec, words):
    with pytest.raises(ValueError, match=words):
        CommandObjective(["sim", f"{{x:{spec}}}"]).check_space(SearchSpace([parameter, W]))


@pytest.mark.parametrize(
    ("parameter", "argument"),
    [
        (RangeParameter("x", 0, 1), "{x:.1f}"),
        (RangeParameter("x", -5, 5), "{x:+08.3f}"),
        (RangeParameter("x", 1e-9, 1, log=True), "{x:.2e}"),
        (RangeParameter("x", 0, 1, step=0.05), "{x:.2f}"),
        (RangeParameter("x", 1, 10**7, integer=True), "{x:09d}"),
        (ChoiceParameter("x", [1 / 3, 2 / 3]), "{x:.3f}"),
        (RangeParameter("x", 0, 1e-3), "0{x:.0f}{x}"),
    ],
)
def test_a_format_that_is_fine_enough_runs(parameter, argument):
    objective = CommandObjective(["sh", "-c", "echo 1", argument])
    assert optimize(objective, [parameter], method="random", max_evaluations=2).best_value == 1


@pytest.mark.parametrize("spec", [".2000000000f", "2000000000", ">01000d", "." + "9" * 5000 + "f", ".١٠٠٠f"])
def test_a_huge_format_is_refused(spec):
    objective = CommandObjective(["echo", f"{{w:{spec}}}"])
    for attempt in lambda: objective.check_space(SPACE), lambda: objective(w=0.5):
        with pytest.raises(ValueError, match="at most 999") as caught:
            attempt()
        assert len(str(caught.value)) < 300
    assert len(spell(0.5, "0999.990f")) == 999


def test_an_array_keeps_all_its_items_and_digits():
    values = np.random.default_rng(0).random(2000)
    assert list(map(float, spell(values, "").strip("[]").split())) == values.tolist()


def test_a_parameter_is_not_overwritten_by_a_placeholder_of_ours():
    with pytest.raises(ValueError, match="rename the parameter 'trial.id'"):
        CommandObjective(["sim", "{trial.id}"]).check_space(SearchSpace([RangeParameter("trial.id", 0, 1)]))


def test_a_switch_that_the_program_cannot_work_out_is_named(caplog):
    CommandObjective(["sim", "{g}"]).check_space(SearchSpace([W, G], conditions=[(W >= 0.5) >> G]))
    assert "no placeholder for w, so" in caplog.text


def test_the_identity_is_the_one_that_stored_runs_hold(tmp_path):
    (tmp_path / "deck").write_text("w {w:.3f}\n{{g}}")
    assert CommandObjective(["sim", "-i", "{scratch}/in", ["{g}", 2]], {"in": "deck"}).identity() == (
        '[[["sim"], ["-i", "{scratch}/in"], ["{g}", "2"]], {"in": [["w ", ["w", ".3f"], "\\n"], ["{", "g", "}"]]}, []]'
    )
