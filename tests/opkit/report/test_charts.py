import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opkit.report.charts import Axis, Chart, Line
from opkit.report.selection import Thinned


@given(
    st.lists(st.integers(-1000, 1000), min_size=1),
    st.integers(-12, 9),
    st.sampled_from(["linear", "from zero"]),
)
def test_an_axis_covers_its_values_and_its_ticks_say_where_they_are(values, exponent, scale):
    values = np.array(values) * 10.0**exponent
    axis = Axis("", values, 0, 100, scale)
    assert np.abs(axis.place(values) - 50).max() <= 50
    assert 2 <= len(axis.ticks) <= 8
    for pixel, text in axis.ticks:
        assert axis.place(float(text)) == pytest.approx(pixel, abs=0.11)


def test_a_log_axis_has_decades():
    axis = Axis("", [0.5, 0.02, 0], 100, 0, "log")
    assert axis.ticks == [(100, "10⁻²"), (50, "10⁻¹"), (0, "10⁰")]


def test_a_missing_value_leaves_a_gap():
    line = Line("", "", range(5), [1, 2, np.nan, 2, 1])
    path = Chart([line], "", "", "linear").path(line)
    assert "".join(filter(str.isalpha, path)) == "MLML"


@given(st.integers(3, 33), st.integers(2, 2000))
def test_a_stream_is_thinned_evenly_to_its_end(capacity, count):
    kept = Thinned(capacity)
    for index in range(count):
        kept.offer(lambda index=index: index)
    assert min(count, capacity // 2) <= len(kept.items) <= capacity
    assert kept.items == list(range(0, count, kept.items[1]))
