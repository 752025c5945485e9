"""The `--html` page, in a real browser."""

import re

import numpy as np
from scipy import stats

from sf_brax.tools.inspection.charts import averaged, thinned
from sf_brax.tools.inspection.events import Series
from tests.browser import opened
from tests.inspection.made_runs import STEPS, make_run, rising

REWARD = "reward/reward"
MARKUP = "</script><img src=x onerror=alert(1)><!--"


def texts(page, selector):
    return page.evaluate(f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)")


def paths(page, selector):
    """The points of each matching SVG path."""
    found = page.evaluate(
        f"[...document.querySelectorAll('{selector}')].map(e => e.getAttribute('d'))"
    )
    return [np.array(re.findall(r"([\d.]+),([\d.]+)", path), float) for path in found]


def enter(page, name, value):
    page.evaluate(
        f"{{ const input = document.getElementById('{name}'); input.value = '{value}';"
        "input.dispatchEvent(new Event('input')) }"
    )


def test_a_runs_page(tmp_path, inspect):
    reward, flat = rising(noise=100), np.ones(len(STEPS))
    curves = {
        REWARD: reward,
        "train/lr": 3e-4 * flat,
        "odd/gappy": np.where(STEPS % 3000, 3e38, np.nan),
        "odd/never": np.nan * flat,
        MARKUP: 0 * flat,
    }
    file = tmp_path / "new folder" / "page.html"
    inspect("--run", make_run(tmp_path / "<b>run", curves), "--html", file)
    with opened(file) as page:
        assert sorted(texts(page, "figcaption")) == sorted(curves)
        assert texts(page, "h1") == ["Run <b>run"] and not texts(page, "img, b")
        drawn = paths(page, ".curve")[0]
        assert np.corrcoef(drawn[:, 0], STEPS)[0, 1] > 0.9999
        assert np.corrcoef(drawn[:, 1], reward)[0, 1] < -0.9999
        assert "No finite values" in texts(page, "svg text") and paths(page, ".gap")
        page.hover("svg")
        step, value = re.fullmatch(
            r"frame ([\d,]+) (\S+)", " ".join(texts(page, "#tooltip > *"))
        ).groups()
        assert abs(float(value) - reward[int(step.replace(",", "")) // 1000 - 1]) < 0.1
        enter(page, "smoothing", 0.9)
        assert np.diff(paths(page, ".curve")[0][:, 1]).std() < np.diff(drawn[:, 1]).std() / 3
        enter(page, "filter", "ODD/")
        assert texts(page, "figure:not([hidden]) figcaption") == ["odd/gappy", "odd/never"]
        assert not page.errors and page.requests == [file.as_uri()]


def test_the_controls_still_act_after_back_and_an_empty_filter_says_so(tmp_path, inspect):
    curves = {REWARD: rising(noise=100), "train/lr": rising()}
    inspect("--run", make_run(tmp_path / "run", curves), "--html", tmp_path / "page.html")
    (tmp_path / "other.html").write_text("<p id=other>")
    with opened(tmp_path / "page.html") as page:
        page.click("#smoothing")
        page.click("#filter")
        page.type("lr")
        page.leave("addEventListener('unload', () => {}); location.href = 'other.html'")
        page.wait_for("document.getElementById('other') != null")
        page.leave("history.back()")
        page.wait_for("document.getElementById('filter')?.value == 'lr'")
        page.wait_for("document.querySelectorAll('figure:not([hidden])').length == 1", 10)
        assert len(paths(page, ".raw")) == 2 and texts(page, "#unmatched") == [""]
        enter(page, "filter", "<b>")
        assert texts(page, "#unmatched") == ['No tag contains "<b>".']


def test_a_sweeps_page_on_a_phone(tmp_path, inspect):
    for seed in range(3):
        for top, note in ((1000, "good"), (300, MARKUP)):
            curves = {REWARD: rising(top, seed)}
            make_run(tmp_path / f"{top}_{seed}", curves, seed=seed, note=note)
    inspect("--run", tmp_path, "--html", tmp_path / "page.html")
    with opened(tmp_path / "page.html", width=400) as page:
        assert texts(page, "#legend button") == ["note=good", f"note={MARKUP}"]
        assert [len(band) for band in paths(page, ".band")] == [2 * len(STEPS)] * 2
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.click("#legend button")
        assert len(paths(page, ".curve")) == 1
        assert not page.errors and len(page.requests) == 1


def test_thinning_keeps_spikes_and_skips_nans():
    values = np.ones(100_000)
    values[[5, 777, 54_321]] = np.nan, -9, 9
    line = thinned("", Series(np.arange(len(values)), values))
    assert len(line.x) <= 400 and (line.low.min(), line.high.max()) == (-9, 9) and line.y[0] == 1


def test_a_band_is_the_interval_of_the_seeds_that_got_that_far():
    seeds = [Series(np.arange(n), np.full(n, y)) for n, y in ((30, 1.0), (60, 2.0), (90, 6.0))]
    line = averaged("", seeds)
    for at, values in ((10, [1, 2, 6]), (45, [2, 6])):
        expected = stats.ttest_1samp(values, 0).confidence_interval()
        np.testing.assert_allclose([line.low[at], line.high[at]], expected)
    assert line.y[80] == 6 and np.isnan(line.low[80])
