from concurrent.futures import ThreadPoolExecutor

import numpy as np

from opkit.io import open_scan


def first_kspace(scan):
    return scan.read(scan.problems[0]).repetitions[0].kspace


def test_a_scan_outlives_an_earlier_handle_on_its_file(scan):
    first = open_scan(scan.path)
    with open_scan(scan.path) as second:
        expected = first_kspace(first)
        first.close()
        assert np.array_equal(first_kspace(second), expected)


def test_threads_open_read_and_close_one_file(scan):
    def read(_):
        with open_scan(scan.path) as opened:
            return first_kspace(opened)

    with ThreadPoolExecutor(4) as pool:
        expected, *others = pool.map(read, range(24))
    assert all(np.array_equal(each, expected) for each in others)
