import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from opkit import threads


@pytest.fixture
def three_threads(monkeypatch):
    with ThreadPoolExecutor(2, "helper") as pool, threads.limited(3):
        monkeypatch.setattr(threads, "_pool", lambda: pool)
        yield


@pytest.mark.usefixtures("three_threads")
def test_no_work_outlives_an_error():
    all_started, finished = threading.Barrier(3, timeout=30), []

    def work(_):
        all_started.wait()
        name = threading.current_thread().name
        if name == "helper_0":
            raise ValueError(name)
        if name == "helper_1":
            time.sleep(0.05)
            finished.append(name)

    with pytest.raises(ValueError, match="helper_0"):
        threads.run(work, range(3), threaded=True)
    assert finished == ["helper_1"]


@pytest.mark.usefixtures("three_threads")
def test_nested_work_divides_the_threads_and_keeps_its_order():
    def outer(i):
        return threads.run(lambda j: (i, j, threads.available()), range(4), threaded=True)

    expected = [[(i, j, 1) for j in range(4)] for i in range(5)]
    assert threads.run(outer, range(5), threaded=True) == expected
    assert threads.available() == 3
