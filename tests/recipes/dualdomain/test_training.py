import itertools
import json
import os
import socket
import subprocess
import sys
import time
from functools import partialmethod

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import opkit
from opkit.io.cohorts import find_scans
from opkit.nets import DualDomain, checkpoint
from opkit.nets.config import Config, TrainingConfig
from opkit.recipes.dualdomain import train
from opkit.recipes.dualdomain.objectives import Objective, networks
from opkit.recipes.dualdomain.run import Run
from opkit.recipes.dualdomain.samples import Slices
from opkit.recipes.dualdomain.training import OPTIMIZERS, Trainer, learning_rate
from tests.cohorts import TINY_FLAGS, tiny, tiny_unrolled, write_brats, write_kspace


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_brats(tmp_path_factory.mktemp("brats"), "abcd")


def batch_of(data, config, items):
    slices = Slices(find_scans(data), config.data)
    return default_collate([slices[item] for item in items])


def history(folder):
    return json.loads((folder / "history.json").read_text())["epochs"]


def same_weights(first, second):
    first, second = opkit.nets.load(first).state_dict(), opkit.nets.load(second).state_dict()
    return all(torch.equal(first[name], second[name]) for name in first)


def assert_each_stage_trains_itself_alone(config, batch):
    torch.manual_seed(0)
    model = DualDomain(config)
    for stage, network in networks(model).items():
        if network is not None:
            objective = Objective(model, stage).train()
            before = {name: p.clone() for name, p in model.named_parameters()}
            optimizer = torch.optim.AdamW(network.parameters(), 2e-4, fused=True)
            loss = objective(batch)["loss"]
            loss.backward()
            optimizer.step()
            changed = [n for n, p in model.named_parameters() if not torch.equal(p, before[n])]
            assert loss.isfinite()
            assert all(p.grad.isfinite().all() for p in network.parameters())
            assert changed
            assert all(stage in name for name in changed)
            assert [other.training for other in networks(model).values() if other].count(True) == 1


def test_the_paper_preset_takes_a_step_of_every_stage_at_240(data):
    config = opkit.nets.preset("paper")
    batch = batch_of(data, config, [0])
    assert batch.measured.shape == (1, 2, 1, 240, 240)
    assert_each_stage_trains_itself_alone(config, batch)


@pytest.mark.parametrize(
    "ablation",
    [
        {"lhfp__stages": 0},
        {"hafnet__enabled": False},
        {"lhfp__stages": 1},
        {"lhfp__high_frequency": False},
        {"hafnet__fusion": "concatenation"},
        {"hafnet__dilated": False},
        {"hafnet__shallow_levels": 2},
        {"lhfp__output": "direct", "lhfp__activation": False, "lhfp__pooling": "average"},
    ],
    ids=str,
)
def test_every_ablation_trains_and_an_empty_slice_is_harmless(data, ablation):
    config = tiny(**ablation)
    assert_each_stage_trains_itself_alone(config, batch_of(data, config, [0, 2]))


@pytest.mark.parametrize("detach", [True, False])
def test_eq2_reaches_the_predictor_only_on_request(data, detach):
    config = tiny(lhfp__detach_mask=detach)
    model = DualDomain(config)
    # Untrained, k2 equals k1, so the image loss gives the predictor no gradient.
    Objective(model, "stage2")(batch_of(data, config, [0]))["loss"].backward()
    gradient = model.lhfp.stage2.predictors[0].linear.bias.grad[:2]
    assert (gradient.abs().max() < 1e-6) if detach else (gradient < -1e-4).all()


def test_the_papers_schedule():
    config = TrainingConfig()
    assert (config.epochs, config.batch_size, config.betas) == ((100,) * 3, 4, (0.5, 0.999))
    rates = [learning_rate(config, epoch, 100) for epoch in (0, 19.9, 20, 99)]
    assert rates == [2e-4, 2e-4, 1e-4, 2e-4 / 16]


def test_training_learns_and_keeps_the_best_epoch(data, tmp_path, monkeypatch):
    validate, weights = Trainer._validate, {}

    def penalise_the_last_epoch(self, objective, label):
        weights[label] = [p.clone() for p in objective.network.parameters()]
        metrics = validate(self, objective, label)
        return metrics | {"loss": metrics["loss"] + label.endswith("3/3")}

    monkeypatch.setattr(Trainer, "_validate", penalise_the_last_epoch)
    config = tiny(training__epochs=[3, 1, 3], training__learning_rate=5e-3)
    model = opkit.nets.load(train(data, tmp_path, config, progress=False))
    epochs = history(tmp_path)
    assert [epoch["stage"] for epoch in epochs] == ["stage1"] * 3 + ["stage2"] + ["hafnet"] * 3
    assert epochs[1]["validation"]["loss"] < epochs[0]["validation"]["loss"]
    assert {"alpha_t1", "beta_t2", "w_t2"} < epochs[3]["validation"].keys()
    assert all(map(torch.equal, model.lhfp.stage1.parameters(), weights["stage1 2/3"]))
    assert all(map(torch.equal, model.hafnet.parameters(), weights["hafnet 2/3"]))
    assert model.finished


def test_resuming_after_any_epoch_is_exact(data, tmp_path, monkeypatch):
    config = tiny(training__epochs=[2, 1, 2], hafnet__dropout=0.1)
    train(data, tmp_path / "straight", config, progress=False)
    save = Run.save

    def save_and_die(self):
        save(self)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "save", save_and_die)
    for _ in range(5):
        with pytest.raises(KeyboardInterrupt):
            train(data, tmp_path / "broken", config, resume=True, progress=False)
    train(data, tmp_path / "broken", config, resume=True, progress=False)
    assert history(tmp_path / "broken") == history(tmp_path / "straight")
    assert same_weights(tmp_path / "broken", tmp_path / "straight")

    with pytest.raises(opkit.InputError, match=r"hafnet\.dropout has changed"):
        train(data, tmp_path / "broken", tiny(), resume=True)
    other = write_brats(tmp_path / "other", "dcba")
    with pytest.raises(opkit.InputError, match="data has changed"):
        train(other, tmp_path / "broken", config, resume=True)
    with pytest.raises(opkit.InputError, match="pass --resume"):
        train(data, tmp_path / "broken", config)


def test_resuming_after_a_kill_is_exact_in_mixed_precision(data, tmp_path):
    def start(name, *extra):
        command = [sys.executable, "-c", "from opkit.recipes.cli import main; main()", "dualdomain"]
        flags = [*TINY_FLAGS.split(), "--set", "training.epochs=[2,2,2]", "--precision", "bfloat16"]
        return subprocess.Popen(
            [*command, "train", "-i", data, "-o", tmp_path / name, *flags, *extra]
        )

    assert start("straight").wait() == 0
    with start("killed") as process:
        while not (tmp_path / "killed" / "history.json").exists() and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert len(history(tmp_path / "killed")) < 6
    assert start("killed", "--resume", "--workers", "1").wait() == 0
    assert same_weights(tmp_path / "killed", tmp_path / "straight")


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(data, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(
        "opkit.recipes.dualdomain.training.learning_rate",
        lambda config, epoch, epochs: 1e20 if epoch > 1 else 1e-3,
    )
    with pytest.raises(FloatingPointError, match=r"diverged in hafnet 2/2.*last good checkpoint"):
        train(data, tmp_path, tiny(), progress=False)
    assert all(p.abs().max() < 10 for p in opkit.nets.load(tmp_path).parameters())
    assert len(history(tmp_path)) == 3
    assert "has not finished" in caplog.text
    monkeypatch.undo()
    train(data, tmp_path, tiny(training__learning_rate=1e-4), resume=True, progress=False)
    assert len(history(tmp_path)) == 4


def test_divergence_in_a_first_epoch_leaves_the_earlier_stages(data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "opkit.recipes.dualdomain.training.learning_rate",
        lambda config, epoch, epochs: 0.3 if epochs == 2 else 1e-3,
    )
    with pytest.raises(FloatingPointError, match="diverged in hafnet 1/2"):
        train(data, tmp_path, tiny(), precision="bfloat16", progress=False)
    model = opkit.nets.load(tmp_path)
    assert (model.hafnet, model.config.lhfp.stages) == (None, 2)


@pytest.mark.filterwarnings("ignore:.*DataLoader will create")
def test_a_workers_error_is_one_line(tmp_path):
    for study, contrast in itertools.product("abc", "12"):
        kspace = np.ones((2, 8, 8)) * [[[1]], [[np.nan]]]
        write_kspace(tmp_path / "data" / f"{study}_T{contrast}01.h5", kspace)
    with pytest.raises(opkit.InputError, match=r"^slice 1 of \S+ holds NaN or infinite values$"):
        train(tmp_path / "data", tmp_path / "run", tiny(), workers=1, progress=False)


def interrupted(monkeypatch, data, folder, config):
    """Train for one more epoch."""
    save = Run.save

    def save_and_die(self):
        save(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Run, "save", save_and_die)
        with pytest.raises(KeyboardInterrupt):
            train(data, folder, config, resume=True, progress=False)


def test_a_version_1_run_opens_and_resumes(data, tmp_path, monkeypatch):
    config, old = tiny(lhfp__stages=0), tmp_path / "old"
    train(data, tmp_path / "straight", config, progress=False)
    with monkeypatch.context() as patch:
        newer = {"unrolled": True, "augmentation": {"missing"}, "training": {"passes", "optimizer"}}
        patch.setattr(checkpoint, "VERSION", 1)
        patch.setattr(Config, "model_dump", partialmethod(Config.model_dump, exclude=newer))
        interrupted(monkeypatch, data, old, config)
    for name in "model", "state":
        header = (old / f"{name}.safetensors").read_bytes()
        assert (b'"version":"1"' in header, b"cascades" in header) == (True, False)
    assert opkit.nets.load(old).config == config
    with pytest.raises(opkit.InputError, match=r"training\.passes has changed"):
        train(data, old, config.updated({"training.passes": 2}), resume=True)
    train(data, old, config, resume=True, progress=False)
    assert same_weights(old, tmp_path / "straight")


def test_the_unrolled_model_learns_and_resumes_exactly(data, tmp_path, monkeypatch):
    config = tiny_unrolled(augmentation__missing=0.3, training__passes=4)
    train(data, tmp_path / "straight", config, progress=False)
    interrupted(monkeypatch, data, tmp_path / "broken", config)
    train(data, tmp_path / "broken", config, resume=True, progress=False)
    first, second = (epoch["validation"]["loss"] for epoch in history(tmp_path / "broken"))
    assert second < first
    assert same_weights(tmp_path / "broken", tmp_path / "straight")


def test_soap_solves_an_ill_conditioned_problem_that_adam_cannot():
    torch.manual_seed(0)
    inputs = torch.linalg.qr(torch.randn(12, 12)).Q * torch.logspace(0, -2, 12)
    truth, errors = torch.randn(5, 12), {}
    for name, make in OPTIMIZERS.items():
        weight = torch.zeros(5, 12, requires_grad=True)
        optimizer = make([weight], betas=(0.9, 0.9), weight_decay=0)
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
            optimizer.zero_grad()
            ((weight - truth) @ inputs).square().sum().backward()
            optimizer.step()
        errors[name] = (weight - truth).norm()
    assert errors["soap"] < 0.1 * errors["adamw"]


def test_two_processes_match_one_at_the_same_total_batch(data, tmp_path):
    # Six slices in batches of five: parts of three and two, then one and none.
    changes = {"training.batch_size": 5, "lhfp.stages": 1}
    train(data, tmp_path / "one", tiny().updated(changes), progress=False)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    program = ["--no-python", sys.executable, "-c", "from opkit.recipes.cli import main; main()"]
    flags = [*TINY_FLAGS.split(), *(f"--set={name}={value}" for name, value in changes.items())]
    command = [
        *torchrun.split(),
        *program,
        "dualdomain",
        "train",
        "-i",
        data,
        "-o",
        tmp_path / "two",
    ]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    subprocess.run([sys.executable, *command, *flags], env=loopback, check=True, timeout=300)
    for one, two in zip(history(tmp_path / "one"), history(tmp_path / "two"), strict=True):
        assert two["training"] == pytest.approx(one["training"], rel=1e-5)
        assert two["validation"] == pytest.approx(one["validation"], rel=1e-5)
    one, two = (opkit.nets.load(tmp_path / name).state_dict() for name in ("one", "two"))
    torch.testing.assert_close(two, one, rtol=0, atol=2e-5)


def test_running_out_of_gpu_memory_is_one_line(data, tmp_path, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0\nhas")

    monkeypatch.setattr(Objective, "forward", exhaust)
    with pytest.raises(
        MemoryError, match=r"^the GPU .* 2\.00 GiB more: lower training\.batch_size"
    ):
        train(data, tmp_path, tiny(), progress=False)
