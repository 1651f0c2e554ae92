import base64
import io
import pickle
import re
import subprocess
import sys
import weakref
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from opkit import InputError
from opkit.report import Comparison, Report

HISTORY = [1, 0.1, 0.001]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.text = source, [], ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def pictures(self, caption):
        """As RGB arrays."""
        urls = [attrs["src"] for _, attrs in self.tags if attrs.get("alt") == caption]
        files = [io.BytesIO(base64.b64decode(url.partition(",")[2])) for url in urls]
        return [np.asarray(Image.open(file).convert("RGB")) for file in files]


@pytest.fixture
def render(tmp_path):
    def written(report):
        report.write(tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text("utf-8"))

    return written


def compared(separate, joint=0.2):
    return Comparison(separate, *np.outer([joint, 0.08, 0.1], np.ones(len(separate))))


def test_the_page_states_the_run_and_stands_alone(render):
    steps = ["Whitened."]
    report = Report("A title", {"beta": 0.25}, steps)
    report.spectrum([9, 5, 1, 0], 2, 1.5)
    series = np.ones((4, 9, 7), np.complex64)
    report.add("one", series, HISTORY, 7, 4e-4, comparison=compared(series), note="a note")
    steps.append("Added late.")
    page = render(report)
    for words in "A title", "0.25", "Added late.", "rank 2", "4.0e-04", "1.0e-03", "a note":
        assert words in page.text
    assert "2.00 times" in page.text
    assert "not scored" in page.text
    links = [attrs[key] for _, attrs in page.tags for key in ("src", "href") if key in attrs]
    assert {link.partition(",")[0] for link in links} == {"data:image/png;base64"}
    assert not re.search(r"<script|url\(|@import", page.source)


def test_text_stays_text(render):
    markup = '"><blink>{{ 6 * 7 }} é'
    report = Report(markup + "\udcff", {markup: markup}, [markup])
    series = np.ones((2, 4, 4), np.complex64)
    for _ in range(2):
        report.add(markup, series, HISTORY, 0, 0, comparison=compared(series), note=markup)
    page = render(report)
    assert "blink" not in dict(page.tags)
    assert markup in page.text


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_pictures_show_the_image_with_cyclic_phase_masked_in_air(render, scale):
    image = np.array([[0.01j, 0.4, 1], [np.exp(3.14j), np.exp(-3.14j), 1j]]) * scale
    report = Report("", {})
    report.add("one", image[None].astype(np.complex64), HISTORY, 0, 0)
    magnitude, phase = render(report).pictures("one")
    assert magnitude[..., 0] == pytest.approx(np.abs(image) / scale * 255, abs=1)
    assert phase.any(axis=-1).tolist() == [[False, True, True], [True] * 3]
    assert np.array_equal(phase[1, 0], phase[1, 1])
    assert len(np.unique(phase.reshape(-1, 3), axis=0)) == 4


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 700), (3, 5, 4), (30, 3, 4, 5), (1, 40, 3, 3)])
@pytest.mark.parametrize(("value", "history"), [(0, [0]), (1, []), (np.nan, [1, np.inf, np.nan])])
def test_degenerate_results_give_a_valid_page(render, shape, value, history):
    series, residuals = np.full(shape, value, np.complex64), np.full(shape[0], value)
    report = Report("", {})
    report.spectrum([0], 1, 0)
    report.add("one", series, history, 0, 0, comparison=Comparison(series, *[residuals] * 3))
    drawn = [attrs for tag, attrs in render(report).tags if tag in ("path", "text", "g")]
    assert drawn
    assert not re.search("nan|inf", str(drawn))


def test_a_run_that_solved_nothing_says_so(render):
    assert "No problem was solved" in render(Report("", {})).text


def test_a_large_volume_is_thinned_and_shrunk(render):
    report = Report("", {})
    report.add("one", np.broadcast_to(np.complex64(1), (1, 64, 512, 512)), HISTORY, 0, 0)
    page = render(report)
    assert "24 of 64" in page.text
    assert page.pictures("z 1")[0].shape == page.pictures("z 62")[0].shape == (256, 256, 3)


def test_many_problems_stay_bounded_and_the_worst_are_named(render, rng):
    report, series = Report("", {}), rng.random((1, 16, 16)).astype(np.complex64)
    for index in range(10_000):
        history = [1, 0.5 if index == 4321 else 1e-3]
        report.add(f"<{index}>", series, history, 5, 0.02 if index == 777 else 1e-4)
    assert len(pickle.dumps(report)) < 200_000
    page = render(report)
    assert len(page.source) < 200_000
    for words in "Ends highest: <4321>", "<777>", "2.0e-02", "<9728>", "of 10000 problems":
        assert words in page.text


def test_the_worst_fit_is_compared_first(render):
    report, series = Report("", {}), np.ones((2, 4, 4), np.complex64)
    for index in range(20):
        comparison = compared(series, 0.7 if index == 13 else 0.1)
        report.add(f"slice {index}", series, HISTORY, 0, 0, comparison=comparison)
    summaries = re.findall("<summary>(.*)</summary>", render(report).source)
    assert summaries == ["slice 13", "slice 0", "slice 8", "slice 16"]


def test_bias_is_found_beside_louder_noise_and_air(render, rng):
    series = np.ones((12, 3, 31, 40), np.complex64)
    series[..., :8] = 0
    separate = series + rng.normal(0, 0.02, series.shape)
    separate[:, 0, 5, 30] += rng.normal(0, 0.4, 12)  # one noisy voxel
    separate[..., :5] += 2  # in air
    separate[[0, 11], 2, 19:22, 14:17] += 0.4j
    separate[3] = np.nan
    residuals = np.where(np.arange(12) == 3, np.nan, 0.1)
    report = Report("", {})
    report.add("one", series, HISTORY, 0, 0, comparison=Comparison(separate, residuals, residuals))
    page = render(report)
    assert "one, z 2" in page.text
    assert "Voxel (20, 15): most at odds" in page.text
    assert min(len(page.pictures(f"rep {rep}")) for rep in (0, 11)) == 6
    assert not page.pictures("rep 3")


def test_no_array_is_kept_or_changed():
    report, series = Report("", {}), np.ones((3, 8, 8), np.complex64)
    series.flags.writeable = False
    report.add("one", series, HISTORY, 0, 0, comparison=compared(series))
    alive = weakref.ref(series)
    del series
    assert alive() is None


def test_wrong_shapes_are_refused():
    report, series = Report("", {}), np.ones((3, 8, 8))
    with pytest.raises(InputError, match=r"series has shape \(8, 8\)"):
        report.add("one", series[0], HISTORY, 0, 0)
    with pytest.raises(InputError, match=r"separate has shape \(2, 8, 8\)"):
        report.add("one", series, HISTORY, 0, 0, comparison=compared(series[:2]))


def test_matplotlib_is_not_imported():
    code = "import sys, opkit.report; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
