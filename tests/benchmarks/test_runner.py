import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import measure, report, runner, tuning
from benchmarks.__main__ import main
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import Limits, Result

ROOT = Path(__file__).parents[2]


def result(seconds, error=1e-4, **more):
    return Result(0.0, seconds / 30, seconds, 30, 30, 1.0, error, 2 * error, **more)


def test_the_command_writes_a_table_json_and_a_chart(tmp_path):
    pytest.importorskip("finufft")
    chosen = "--workloads cartesian nufft-2d --sizes tiny --contenders opkit finufft --rounds 1"
    command = [sys.executable, "-m", "benchmarks", *chosen.split(), "--output", tmp_path]
    printed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    assert printed.startswith((tmp_path / "results.md").read_text())
    assert "### nufft-2d tiny" in printed
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    document = json.loads((tmp_path / "results.json").read_text())
    assert document["hardware"]["threads"] >= 1
    assert "sigpy" in document["versions"]
    _, absent, ours, peer = document["results"]
    assert absent["absent"] == runner.INEXPRESSIBLE
    assert ours["speed"] == peer["solve_seconds"] / ours["solve_seconds"]
    assert ours["meets_target"]


@pytest.mark.parametrize(
    ("arguments", "message"), [("--device cuda", "0 GPUs"), ("--iterations 1", "at least 2")]
)
def test_bad_options_are_one_line_errors(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr("sigpy.config.cupy_enabled", False)
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_missing_peer_is_shown_as_missing(monkeypatch):
    monkeypatch.setitem(CONTENDERS, "mrpro", CONTENDERS["mrpro"]._replace(needs="no_such_thing"))
    outcomes = runner.compare(runner.make_case("radial", "tiny", runner.Options()), ["mrpro"])
    assert report.table("radial tiny", outcomes).endswith("| not installed |\n")


def test_speed_is_against_the_fastest_peer_that_meets_the_target():
    ours = result(1)
    outcomes = {"opkit": ours, "bart": result(2, 0.1), "mrpro": result(3), "sigpy": result(4)}
    assert report.speed(ours, outcomes) == 3
    assert report.speed(ours, {"opkit": ours, "bart": "not installed"}) is None


@pytest.mark.parametrize(
    ("limits", "run"),
    [(Limits(30), 30), (Limits(30, 5.5, 33), 30), (Limits(30, 5.5, 31), 4), (Limits(30, 1, 2), 1)],
)
def test_only_a_losing_solve_is_cut_off_and_extrapolated(limits, run, monkeypatch):
    ticks = iter([0, *range(3, 3 + run), 2 + run])  # 2 s of set-up, then 1 s an iteration
    monkeypatch.setattr("opkit.timing.clock", lambda device: next(ticks))
    measured = measure.follow(range(30), -1, limits).result(limits, spare=1)
    assert (measured.setup_seconds, measured.iteration_seconds, measured.solve_seconds) == (
        2,
        1,
        32,
    )
    assert measured.iterations_run == run
    assert ("extrapolated" in report.table("case", {"sigpy": measured})) == (run < 30)


def test_tuning_stores_the_fastest_settings_that_meet_the_target(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "SETTINGS", tmp_path / "settings.json")
    runner.SETTINGS.write_text("{}")
    case = runner.make_case("radial", "tiny", runner.Options())
    case.run = lambda name, limits, chosen: result(
        1 / chosen["tol"], chosen["tol"] / 3, settings=chosen
    )
    tuning.tune(case, "opkit-tuned")
    assert case.settings("opkit-tuned") == {"tol": 4e-3}


@pytest.mark.parametrize("workload", runner.NETWORKS)
def test_the_networks_take_their_steps(workload, monkeypatch):
    networks = pytest.importorskip("benchmarks.networks")
    monkeypatch.setattr(networks, "PRESET", "compact")
    measured = networks.run(workload, "tiny", False, -1, Limits(2))
    assert measured.iterations_run == 2
    assert measured.meets_target
