import asyncio
import base64
import contextlib
import html
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from urllib.parse import urlencode, urlsplit

import psutil
import pytest
from aiohttp.test_utils import TestClient, TestServer
from click.testing import CliRunner

from hone_ray import ChoiceParameter, MedianPruner, Output, RandomSearch, RangeParameter, SearchSpace, optimize
from hone_ray.cli.main import main
from hone_ray.dashboard import painter, serve
from hone_ray.dashboard.follower import Follower
from hone_ray.dashboard.server import application
from hone_ray.results import report
from hone_ray.storage import records
from tests.support import box, start_script, wait_until

MARKUP = '<u x="1">$a$</u>'
QUIET = {"method": "random", "seed": 0, "progress": False}


class Page:
    """Asks a server in this process what the page's script would."""

    def __init__(self, runner, client):
        self.run, self.client = runner.run, client

    def request(self, path, method="GET", token="right", **query):
        response = self.run(self.client.request(method, f"{path}?{urlencode({'token': token, **query})}"))
        return response, self.run(response.text())

    def state(self, **query):
        return json.loads(self.request("/state", **query)[1])

    def sections(self, **query):
        return {name: content for name, (_, content) in self.state(**query)["sections"].items()}

    def text(self, name, **query):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", self.sections(**query)[name])).split())

    def ids(self, **query):
        return list(map(int, re.findall(r'data-id="(\d+)"', self.sections(**query)["listing"])))

    def plot(self, caption, **query):
        return json.loads(self.request("/plot", caption=caption, **query)[1])["plot"][1]


@pytest.fixture
def visit():
    async def connect(run):
        return await TestClient(TestServer(application(Follower(run), "right"))).__aenter__()

    with asyncio.Runner() as runner, contextlib.ExitStack() as stack:

        def visit(run):
            client = runner.run(connect(run))
            stack.callback(lambda: runner.run(client.close()))
            return Page(runner, client)

        yield visit


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    """Its folder and result. Every kind of users' text in it is markup."""

    def train(trial, x, **kind):
        print(f"\x1b[31m10%\r100%\x1b[0m {MARKUP} \udc80")
        if x > 0.8:
            raise ValueError(f"{MARKUP}\nits second line")
        for step in 1, 2, 3:
            trial.report(step, x + 1 / step, **{f"metric {MARKUP}": step})
        return {f"loss {MARKUP}": x, "size": 1 - x, f"note {MARKUP}": MARKUP}

    folder = tmp_path_factory.mktemp("runs") / "<u>"
    parameters = [RangeParameter("x", 0, 1), ChoiceParameter(f"kind {MARKUP}", [MARKUP, None, 3])]
    options = {"objectives": {f"loss {MARKUP}": "minimize"}, "pruner": MedianPruner(), "checkpoint": folder, **QUIET}
    return folder, optimize(train, SearchSpace(parameters, [Output("size") <= 0.9]), max_evaluations=50, **options)


def test_every_path_needs_the_token_and_none_writes(ended, visit):
    def files():
        return {path: path.stat().st_mtime_ns for path in ended[0].rglob("*")}

    page, before = visit(ended[0]), files()
    for path in "/", "/state", "/plot", "/journal-000001.jsonl":
        for token in "", "righ", "right ", "é":
            response, text = page.request(path, token=token)
            assert response.status == 403 and "token" in text
        assert page.request(path, "POST")[0].status in (404, 405)
    response, text = page.request("/")
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert re.findall(r'(?:src|href)="([^"]*)"', text) == ["data:,"]
    assert page.request("/state", id="one")[0].status == 400
    assert all(f"no evaluation {id}" in page.text("facts", id=id) for id in (-1, 5000, 10**30))
    assert page.plot("nothing") == "" and files() == before


def test_users_text_stays_text(ended, visit):
    page, frame = visit(ended[0]), ended[1].df
    assert "<u>" not in page.request("/")[1]
    for status in "ok", "pruned", "failed":
        id = frame.index[frame.status == status][0]
        sections = page.sections(id=id, sort=f"kind {MARKUP}")
        assert not any("<u " in content for content in sections.values())
        assert page.text("log", id=id).startswith(f"Log 100% {MARKUP} \udc80")
    assert f"{MARKUP} its second line" in page.text("facts", id=id)
    assert "There is no column" in (refusal := page.sections(filter="&amp;=1")["listing"]) and "&amp;amp;" in refusal


def test_an_ended_run_shows_its_best_and_each_evaluation(ended, visit):
    page, result = visit(ended[0]), ended[1]
    tiles, id = page.text("tiles"), result.best_id
    assert "Ended budget spent" in tiles and "50 of 50" in tiles and "left" not in tiles
    assert f"{result.best_value:.6g} evaluation {id}" in tiles
    assert f"x {result.best_params['x']!r}" in page.text("facts", id=id)
    assert page.text("reports", id=id).endswith(f"3 {result.best_params['x'] + 1 / 3:.6g} 3")
    assert page.state(id=id)["plots"] == [*(each.caption for each in report.pictures(result)), "Curve"]
    assert page.plot("Workers") == next(each for each in report.pictures(result) if each.caption == "Workers").html()
    pruned = result.df.index[result.df.status == "pruned"][0]
    picture = base64.b64decode(re.search('base64,([^"]*)', page.plot("Curve", id=pruned))[1]).decode()
    assert ">pruned<" in picture and ">best<" in picture and ">ok<" not in picture


def test_the_table_sorts_filters_and_turns_pages(ended, visit):
    page, frame = visit(ended[0]), ended[1].df
    assert page.ids() == list(ended[1].ids[:-21:-1]) and page.ids(first=5) == [5, 4, 3, 2, 1, 0]
    assert page.ids(sort="x", descending="true") == list(frame.x.nlargest(20).index)
    assert page.ids(sort="id", filter="status=OK x < 0.5") == list(frame.query("status == 'ok' and x < 0.5").index)
    assert page.ids(sort="id", filter='"second line"') == list(frame.index[frame.status == "failed"])
    assert all(len(page.ids(sort=name)) == 20 for name in [*frame, "no column"])
    assert "No evaluation matches" in page.text("listing", filter="x>2", first=3)


@pytest.fixture
def optimizer(tmp_path):
    """It is stored in tmp_path, and `optimizer.leave()` lets go of that."""
    with contextlib.ExitStack() as stack:
        optimizer = RandomSearch(box(1))
        stack.enter_context(optimizer.checkpoint(tmp_path))
        optimizer.leave = stack.close
        yield optimizer


def test_only_what_has_changed_is_read_and_sent(optimizer, tmp_path, visit, monkeypatch):
    page = visit(tmp_path)
    assert "Waiting for the run" in page.state()["problem"]
    for trial in optimizer.ask(30):
        optimizer.tell(trial, 100.0)
    seen = " ".join(checksum for checksum, _ in page.state()["sections"].values())
    assert page.state(seen=seen)["sections"].keys() <= {"tiles"}
    second_page, applied, apply = page.ids(first=9), [], records._apply
    monkeypatch.setattr(records, "_apply", lambda stored, record: (applied.append(record), apply(stored, record)))
    optimizer.tell(optimizer.ask(1)[0], -7.5)
    assert "-7.5 evaluation 30" in page.text("tiles") and len(applied) <= 2
    assert page.ids()[0] == 30 and page.ids(first=9) == second_page


@pytest.mark.parametrize("place", ["{}/run", "memory://{}"])
def test_a_live_run_shows_its_training_and_the_time_left(place, tmp_path, visit):
    page = visit(run := place.format(tmp_path))

    def train(trial, x0):
        trial.report(1, 0.25)
        if trial.id == 2:
            print("under way")
            wait_until(
                lambda: "step 1: 0.25" in page.sections().get("running", "") and "under" in page.text("log", id=2)
            )
            assert "1 running" in page.text("running") and "status running" in page.text("facts", id=2)
            assert re.search(r"Alive .* 2 of 4 .* s left", page.text("tiles"))
        return x0

    optimize(train, box(1), max_evaluations=4, checkpoint=run, on_error="raise", **QUIET)
    assert "Ended" in page.text("tiles") and not page.text("running")


def test_a_plot_of_a_live_run_rests_between_drawings(optimizer, tmp_path, visit, monkeypatch):
    page, drawn = visit(tmp_path), []
    monkeypatch.setattr(report.Picture, "html", lambda picture: drawn.append(picture) or str(len(drawn)))
    monkeypatch.setattr(painter, "_SHARE", 1e-12)

    def drawings_after(rows):
        for trial in optimizer.ask(rows) if rows else ():
            optimizer.tell(trial, 1.0)
        page.state()
        return int(page.plot("Workers"))

    assert list(map(drawings_after, [4, 0, 4, 1, 1])) == [1, 1, 1, 2, 2]
    optimizer.leave()
    assert [drawings_after(0), drawings_after(0)] == [3, 3] and "by ask and tell" in page.text("tiles")


def test_a_plot_that_fails_says_so(ended, visit, monkeypatch):
    monkeypatch.setattr(report.Picture, "html", lambda picture: int(MARKUP))
    page = visit(ended[0])
    page.state()
    assert "Workers cannot be drawn: ValueError" in page.plot("Workers") and "<u " not in page.plot("Workers")


def test_a_run_that_is_removed_and_replaced(ended, tmp_path, visit):
    page = visit(shutil.copytree(ended[0], tmp_path / "run"))
    assert len(page.ids()) == 20
    shutil.rmtree(tmp_path / "run")
    assert "as it was last read" in page.state()["problem"]
    options = {"objectives": {"error": "minimize", "status": "maximize"}, "checkpoint": tmp_path / "run", **QUIET}
    result = optimize(lambda x0: {"error": x0, "status": x0}, box(1), max_evaluations=3, **options)
    assert page.ids(sort="error") == list(result.df.error.sort_values().index) and "3 on the front" in page.text(
        "tiles"
    )
    result.save(tmp_path / "saved.jsonl")
    assert "holds no logs" in visit(tmp_path / "saved.jsonl").text("log", id=0)


def test_a_resume_with_a_wider_space_is_followed(tmp_path, visit):
    page, options = visit(tmp_path), {"checkpoint": tmp_path, **QUIET}
    for budget, kinds in (5, ["b"]), (15, ["a", "b", "c"]):
        space = [RangeParameter("x", -budget, budget), ChoiceParameter("kind", [*kinds, "z"])]
        frame = optimize(lambda x, kind: x, space, max_evaluations=budget, **options).df
        assert f"{budget} of {budget}" in page.text("tiles")
        assert page.ids(sort="id", filter="kind=z") == list(frame.index[frame.kind == "z"])


def fetch(url):
    """The page's tiles; None once nothing listens."""
    with contextlib.suppress(urllib.error.URLError, ConnectionError):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(url.replace("/?", "/state?"), timeout=60) as response:
            return json.load(response)["sections"].get("tiles", ["", ""])[1]


def test_a_script_serves_its_own_run_and_the_server_dies_with_it(tmp_path, visit):
    source = """
        import time, hone_ray
        print(hone_ray.dashboard.serve("run").url, flush=True)
        space = [hone_ray.RangeParameter("x", 0, 1)]
        hone_ray.optimize(lambda x: time.sleep(200), space, method="random", max_evaluations=1, checkpoint="run")
    """
    with start_script(tmp_path, source) as script:
        try:
            url = script.stdout.readline().strip()
            wait_until(lambda: "Alive" in fetch(url))
            wait_until(lambda: "1 running" in visit(tmp_path / "run").text("running"))
        finally:
            script.kill()
    wait_until(lambda: fetch(url) is None)
    page = visit(tmp_path / "run")
    assert "Dead" in page.text("tiles") and "1 cut off" in page.text("running")


def test_the_command_listens_on_loopback_until_ctrl_c(ended):
    command = [sys.executable, "-m", "hone_ray.cli", "dashboard", ended[0]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert "50 of 50" in fetch(url)
            listening = [each.laddr for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
            assert listening == [("127.0.0.1", urlsplit(url).port)]
        finally:
            server.send_signal(signal.SIGINT)
        assert server.wait() == 0 and "Traceback" not in server.stderr.read()


def test_closing_ends_the_server(tmp_path):
    with serve(tmp_path) as one, serve(tmp_path) as other:
        assert urlsplit(one.url).query != urlsplit(other.url).query
    assert fetch(one.url) is None
    one.close()


def test_mistakes_are_named(ended, tmp_path, monkeypatch):
    def refusal(*arguments):
        outcome = CliRunner().invoke(main, ["dashboard", *map(str, arguments)], catch_exceptions=False)
        assert outcome.exit_code
        return outcome.output

    assert "holds no run" in refusal(tmp_path) and "up to 65535" in refusal(ended[0], "--port", 70000)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal(ended[0], "--port", taken.getsockname()[1])
    with pytest.raises(TypeError, match="must name a checkpoint"):
        serve(ended[1])
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    assert "pip install aiohttp" in refusal(ended[0])
