"""The dashboard in a real browser, beside a real run."""

import pytest
from selenium.webdriver import Keys

from benchmarks.harness.browser import INSTALLED, chromium, resize, text
from hone_ray import Result
from hone_ray.dashboard import serve
from tests.support import start_script, wait_until

MARKUP = "<img src=x onerror=document.title=1>"
# Evaluation 0 trains beyond the pruner's steps until the script is killed. Those from 30 on wait for a file.
SCRIPT = f"""
    import itertools, os, time
    from hone_ray import ASHA, ChoiceParameter, RangeParameter, optimize

    def train(trial, x, kind):
        while trial.id >= 30 and not os.path.exists("go"):
            time.sleep(0.05)
        if trial.id % 7 == 3:
            raise ValueError({MARKUP!r})
        for step in range(1, 10) if trial.id else itertools.count(10):
            print("step", step, {MARKUP!r})
            trial.report(step, x + 1 / step)
            time.sleep(0 if trial.id else 0.1)
        return x

    if __name__ == "__main__":
        space = [RangeParameter("x", 0, 1), ChoiceParameter("kind", ["plain", {MARKUP!r}])]
        options = dict(method="random", max_evaluations=60, workers=2, repeatable=False, seed=0, progress=False)
        optimize(train, space, pruner=ASHA(max_step=9), checkpoint="run", **options)
"""


@pytest.fixture
def driver(tmp_path):
    with (tmp_path / "output").open("w") as output, start_script(tmp_path, SCRIPT, stdout=output, stderr=output) as run:
        yield run
        run.kill()


@pytest.mark.skipif(not INSTALLED, reason="needs chromium and chromedriver")
def test_the_page_follows_a_run_and_keeps_the_readers_place(driver, tmp_path):
    def shows(selector, words):
        wait_until(lambda: words in text(browser, selector))

    def find(selector):
        return browser.find_element("css selector", selector)

    def click(selector):
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element := find(selector))
        element.click()

    def each(selector, value):
        return browser.execute_script(
            f"return [...document.querySelectorAll(arguments[0])].map(e => {value})", selector
        )

    def ids():
        return each("#listing a", "+e.dataset.id")

    def picture(holder):
        return wait_until(lambda: "".join(each(f"{holder} img", "e.naturalWidth ? e.src : ''")))

    with serve(tmp_path / "run") as page, chromium() as browser:
        resize(browser, 1200, 900)
        browser.get(page.url)
        wait_until(lambda: max(each("#running a", "+e.dataset.id"), default=0) >= 30)
        frame = Result.load(tmp_path / "run").df
        shows("#tiles", f"{len(frame)} of 60")
        assert set(frame.status) == {"ok", "pruned", "failed"}
        best = f"{frame.value[frame.status == 'ok'].min():.6g}"
        assert all(words in text(browser, "#tiles") for words in ("Alive", " left", best))
        shows("#running", "step ")
        history = picture("#lead")
        assert picture("#curves")

        click("#running a")
        shows("#log", f"step 50 {MARKUP}")
        assert picture("#curve") and "running" in text(browser, "#facts")
        assert each(".log", "e.scrollTop > 0") == [True]  # it follows the log's end, until the reader leaves that
        each(".log", "e.scrollTop = 10")
        shows("#log", f"step {text(browser, '.log').count('step') + 15} ")
        assert each(".log", "e.scrollTop") == [10]
        click("#close")

        click("[data-sort=x]")
        wait_until(lambda: ids() == list(frame.x.nsmallest(20).index))
        find("#filter").send_keys("status=failed")
        wait_until(lambda: ids() == list(frame.x[frame.status == "failed"].sort_values().index))
        click("#listing a[data-id='3']")
        shows("#facts", f"ValueError: {MARKUP}")

        resize(browser, 400, 700)
        find("#filter").send_keys(Keys.END)
        browser.execute_script("document.querySelector('#listing .rows').scrollLeft = 90")
        place = "[document.activeElement.id, e.getBoundingClientRect().top, e.scrollLeft, location.hash]"
        before = each("#listing .rows", place)
        (tmp_path / "go").touch()
        shows("#tiles", "59 of 60")
        assert set(ids()) == set(range(3, 60, 7))
        assert each("#listing .rows", place) == [pytest.approx(before[0], abs=0.99)]  # a page scrolls by whole pixels
        assert each("html", "e.scrollWidth <= e.clientWidth") == [True] and MARKUP in text(browser, "#facts")

        driver.kill()
        shows("#tiles", "Dead")
        shows("#running", "1 cut off")
        browser.refresh()
        shows("#facts", f"ValueError: {MARKUP}")
        assert len(ids()) == 9 and picture("#lead") != history and picture("#plots > :last-child")

        assert browser.title == "run · hone_ray" and set(each("img", "e.src.slice(0, 5)")) == {"data:"}
        asked = browser.execute_script("return performance.getEntriesByType('resource').map(e => e.name)")
        assert all(url.startswith(page.url.partition("?")[0]) for url in asked)
        assert not browser.get_log("browser") and not each("main .problem", "e.innerText")
        page.close()
        shows("#problem", "no longer updated")
