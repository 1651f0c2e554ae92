"""Workers, resuming, and what a stopped run keeps."""

import logging
import os
import pickle
import re
import socket
from pathlib import Path

import numpy as np
import pytest

import opkit
from opkit.recipes import Protocol, Settings, execution, slices
from tests.reference import error
from tests.scans import edit, write_scan

SETTINGS = Settings(iterations=6)
KEPT = Path("out/lowrank-finished-slices")


@pytest.fixture
def three(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_scan(Path("scan.h5"), slices=3).path


@pytest.fixture
def solved(monkeypatch):
    """The slices that were started. Ctrl-C comes when the third is."""
    started, prepare = [], slices.Preparation

    def watched(scan, keys, settings):
        started.append(keys[0].slice)
        if len(started) == 3:
            raise KeyboardInterrupt
        return prepare(scan, keys, settings)

    monkeypatch.setattr(slices, "Preparation", watched)
    return started


def lowrank(scan, output="out", settings=SETTINGS, **options):
    return opkit.recipes.lowrank(scan, output, settings, progress=False, **options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same_images(folder, serial):
    assert contents(folder).keys() == contents(serial).keys()
    for path in Path(serial).glob("*_mag.nii"):
        label = re.fullmatch("img_(.*)_mag.nii", path.name)[1]
        assert error(*(opkit.io.read_series(x, label) for x in (folder, serial))) < 1e-4


def test_two_workers_give_the_serial_result_when_one_is_killed(tmp_path, monkeypatch, caplog):
    psutil, cluster = map(pytest.importorskip, ("psutil", "opkit.recipes.cluster"))
    monkeypatch.chdir(tmp_path)
    scan, solve, seen = write_scan(Path("scan.h5"), slices=6).path, cluster.Cluster.solve, {}

    def with_a_kill(self, *arguments):
        results = solve(self, *arguments)
        yield next(results)
        seen["workers"] = list(self.client.run(os.getpid).values())
        for process in map(psutil.Process, [os.getpid(), *seen["workers"]]):
            hosts = {x.laddr.ip for x in process.net_connections() if x.status == "LISTEN"}
            assert hosts == {"127.0.0.1"}
        # It holds a slice that has not been taken, finished or not.
        held = [self.client.processing(), self.client.has_what()]
        busy = next(worker for tasks in held for worker in tasks if tasks[worker])
        psutil.Process(self.client.run(os.getpid, workers=[busy])[busy]).kill()
        yield from results

    lowrank(scan, "serial")
    environment = dict(os.environ)
    monkeypatch.setattr(cluster.Cluster, "solve", with_a_kill)
    lowrank(scan, workers=2)
    assert len(set(seen["workers"]) - {os.getpid()}) == 2
    assert_same_images("out", "serial")
    assert os.environ == environment
    assert not [record for record in caplog.records if record.name.startswith("distributed")]


def test_a_running_cluster_passes_on_results_warnings_and_errors(
    three, run, assert_refused, caplog, tmp_path_factory
):
    distributed, cluster = map(pytest.importorskip, ("distributed", "opkit.recipes.cluster"))
    edit(three, "data", lambda records: records[records["head"]["idx"]["repetition"] != 1])
    run("sense -i scan.h5 -o serial -n 6")
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "protocol": "tcp"}
    options |= {"host": "127.0.0.1", "silence_logs": logging.CRITICAL}
    options |= {f"{who}dashboard_address": "127.0.0.1:0" for who in ("", "worker_")}
    options |= {"local_directory": str(tmp_path_factory.mktemp("workers"))}
    with distributed.LocalCluster(**options) as running:
        flags = f"-i scan.h5 -n 6 --scheduler {running.scheduler_address}"
        assert run(f"sense -o out {flags}")[0] == 0
        assert_refused(f"sense -o refused {flags} --maps none.npy", "none.npy")
    assert_same_images("out", "serial")
    passed_on = [x.message for x in caplog.records if x.name == cluster.log.name]
    assert sum("have no readouts" in message for message in passed_on) == 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 0", "workers is 0"),
        ("--workers 2 --scheduler unused", "expected one of them"),
        ("--workers 2", "pip install '.[cluster]'"),
        ("--device tpu", "tpu"),
    ],
)
def test_bad_flags(three, assert_refused, monkeypatch, flags, message):
    monkeypatch.setattr(execution, "find_spec", lambda _: None)
    assert_refused(f"sense -i scan.h5 -o out {flags}", message)


def test_a_scheduler_that_does_not_answer(three, assert_refused):
    config = pytest.importorskip("dask.config")
    with socket.socket() as silent, config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        for scheme in "tcp", "typo":
            address = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"
            assert_refused(f"sense -i scan.h5 -o out --scheduler {address}", "cannot reach")


def test_each_worker_gets_one_of_the_visible_gpus(monkeypatch):
    cluster = pytest.importorskip("opkit.recipes.cluster")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2,7")
    assert [x["CUDA_VISIBLE_DEVICES"] for x in cluster.environments(2, "cuda")] == ["5", "2"]


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, solved):
    monkeypatch.chdir(tmp_path)
    protocol = Protocol(size=24, slices=3, coils=4, repetitions=4, arms=2, shots=2)
    opkit.recipes.simulate("scan.h5", protocol, raw=True)
    with pytest.raises(KeyboardInterrupt):
        lowrank("scan.h5", compare=True)
    assert list(Path("out").iterdir()) == [KEPT]
    lowrank("scan.h5", compare=True, resume=True)
    assert solved == [0, 1, 2, 2]
    lowrank("scan.h5", "unbroken", compare=True, resume=True)
    assert contents("out") == contents("unbroken")


def test_resume_refuses_changes_and_damage(three, solved, assert_refused, run):
    with pytest.raises(KeyboardInterrupt):
        lowrank(three)
    resume = "lowrank -i scan.h5 -o out --resume -n"
    assert_refused(f"{resume} 7", "iterations changed")
    assert_refused(f"{resume} 6 --compare", "--compare changed")
    assert_refused("lowrank -i scan.h5 -o out --maps none.npy", "none.npy")
    first = next(KEPT.glob("0-*"))
    for damage in first.read_bytes()[:-20], pickle.dumps(print):
        first.write_bytes(damage)
        assert_refused(f"{resume} 6", "is damaged: delete it")
    edit(three, "FieldMap", lambda field: field + 1)
    assert_refused(f"{resume} 6", "the input changed")
    assert run("lowrank -i scan.h5 -o out -n 6")[0] == 0
    assert solved[-3:] == [0, 1, 2]
    assert not KEPT.exists()


def test_bad_input_in_a_late_slice_leaves_nothing(three, assert_refused):
    def spoil(field):
        field.reshape(-1)[-1] = np.nan
        return field

    edit(three, "FieldMap", spoil)
    assert_refused("lowrank -i scan.h5 -o deep/out -n 2", "NaN")


def test_overwrite_removes_the_images_of_a_larger_run(three):
    one = write_scan(Path("one.h5")).path
    for folder in "out", "fresh":
        opkit.recipes.sense(one, folder, SETTINGS, progress=False)
    lowrank(three)
    lowrank(one, overwrite=True)
    lowrank(one, "fresh")
    assert contents("out") == contents("fresh")
