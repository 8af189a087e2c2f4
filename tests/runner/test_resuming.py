"""Whatever stops a run, the same command ends with the tables of an unbroken one."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from command import SMALL, assert_same_tables, invoke, refusal, succeed

from reinstate._run.folder import RunFolder
from reinstate._runner import ray_pool, scheduler, worker

STUDY = ("run", *SMALL, "--steps", "behaviour,shuffled,readout,attention,intervene,sweep,no_rope")
EAGER_SAVING = """
from reinstate._cli import main
from reinstate._runner import scheduler
scheduler.SAVE_SECONDS, scheduler.CHUNK_SECONDS = 0, 0.03
main()
"""


@pytest.fixture(autouse=True, scope="module")
def no_report():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("reinstate._report.write_report", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, no_report):
    folder = tmp_path_factory.mktemp("unbroken")
    succeed(*STUDY, "--out", folder)
    return folder


@pytest.fixture
def trials_run(monkeypatch):
    counts, run = [], worker.Worker.run
    monkeypatch.setattr(worker.Worker, "run", lambda *chunk: counts.append(len(chunk[3])) or run(*chunk))
    return counts


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_killed_run_resumes(sent, status, unbroken, tmp_path):
    command = [sys.executable, "-c", EAGER_SAVING, *map(str, STUDY), "--out", tmp_path]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while not ((tmp_path / "heads.parquet").exists() and any(tmp_path.glob("partial/*/[0-9]*"))):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(sent)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    succeed(*STUDY, "--out", tmp_path)
    assert_same_tables(tmp_path, unbroken)
    assert not (tmp_path / "partial").exists()


def test_an_interruption_loses_only_the_chunk_in_hand(tmp_path, monkeypatch, trials_run):
    sort = ("sort", "--model", "planted", "--text", "story:tram", "--pairs", 20, "--out", tmp_path)
    monkeypatch.setattr(scheduler, "CHUNK_SECONDS", 0)
    with monkeypatch.context() as patch:
        wait = worker.LocalPool.wait

        def interrupt(pool):
            if len(trials_run) == 5:
                raise KeyboardInterrupt
            return wait(pool)

        patch.setattr(worker.LocalPool, "wait", interrupt)
        assert invoke(*sort).status == 130
    assert 0 < sum(trials_run) < 40
    succeed(*sort)
    assert sum(trials_run) == 40


@pytest.mark.parametrize(("step", "table"), [("intervene", "interventions"), ("recall", "recall")])
def test_a_stopped_step_stores_no_part_of_a_measurement_and_repeats_none(
    step, table, tmp_path, monkeypatch, trials_run
):
    monkeypatch.setattr("reinstate._experiments.recall.measure.completes_the_statement", lambda _: True)
    monkeypatch.setattr(scheduler, "CHUNK_SECONDS", 3600)
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    sizes = ("--random-directions", 3, "--alpha", 0, "--no-controls", "--recall-texts", 4)
    succeed("run", *SMALL, *sizes, "--steps", "behaviour,localize", "--out", whole)
    shutil.copytree(whole, stopped)
    trials_run.clear()
    succeed("add", whole, step)
    unbroken = list(trials_run)
    trials_run.clear()
    run = worker.Worker.run

    def stop_at_the_last_chunk(*chunk):
        if len(trials_run) == len(unbroken) - 1:
            raise KeyboardInterrupt
        return run(*chunk)

    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "run", stop_at_the_last_chunk)
        assert invoke("add", stopped, step).status == 130
    assert trials_run and not (stopped / f"{table}.parquet").exists()
    succeed("add", stopped, step)
    assert sum(trials_run) == sum(unbroken)
    assert_same_tables(stopped, whole)


def test_the_disk_may_fill_at_any_file(unbroken, tmp_path, monkeypatch):
    failed, replace = set(), Path.replace

    def fill_once(draft, target):
        if target.suffix != ".txt" and target not in failed:
            failed.add(target)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", fill_once)
    monkeypatch.setattr(scheduler.Scheduler, "_save", lambda *_: None)
    while (result := invoke(*STUDY, "--out", tmp_path)).status:
        assert result.status == 2
        assert "No space left" in result.err
    assert len(failed) > 20
    assert_same_tables(tmp_path, unbroken)
    assert (tmp_path / "summary.json").exists()
    assert not list(tmp_path.rglob("*.unfinished"))


def test_a_killed_ray_worker_is_replaced(unbroken, tmp_path, monkeypatch):
    with_a_worker_killed(monkeypatch, *STUDY, "--out", tmp_path)
    assert_same_tables(tmp_path, unbroken)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_two_workers_share_a_card_and_one_is_killed(tmp_path, monkeypatch):
    study = (*STUDY, "--model", "random:small", "--dtype", "float32", "--device", "cuda")
    with_a_worker_killed(monkeypatch, *study, "--gpus-per-worker", 0.5, "--out", tmp_path / "two")
    succeed(*study, "--out", tmp_path / "one")
    assert_same_tables(tmp_path / "two", tmp_path / "one")


def with_a_worker_killed(monkeypatch, *command):
    ray = pytest.importorskip("ray")
    wait, outcomes = ray_pool.RayPool.wait, []

    def wait_and_kill(pool):
        if answer := wait(pool):
            outcomes.append(answer)
            if len(outcomes) == 3:
                os.kill(ray.get(pool._actors[0].__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
        return answer

    monkeypatch.setattr(ray_pool.RayPool, "wait", wait_and_kill)
    try:
        succeed(*command, "--workers", 2)
    finally:
        ray.shutdown()
    assert {slot for slot, outcome in outcomes if outcome} == {0, 1}
    assert (0, None) in outcomes


def test_workers_that_ray_cannot_place_are_not_waited_for(unbroken, tmp_path, monkeypatch):
    ray = pytest.importorskip("ray")
    start, placeable = ray_pool.RayPool._start, {0}

    def start_on_a_lost_node(pool, number):
        with monkeypatch.context() as patch:
            if number not in placeable:
                patch.setattr(pool, "_actor_class", pool._actor_class.options(resources={"lost node": 1}))
            start(pool, number)

    monkeypatch.setattr(ray_pool.RayPool, "_start", start_on_a_lost_node)
    command = ("run", *SMALL, "--steps", "behaviour", "--workers", 2, "--out")
    try:
        succeed(*command, tmp_path / "one")
        placeable.clear()
        monkeypatch.setattr(ray_pool, "PATIENCE_SECONDS", 1)
        assert "Ray has placed no worker" in refusal(*command, tmp_path / "none")
    finally:
        ray.shutdown()
    found, expected = (RunFolder(path).table("trials")["logp_a"][:20] for path in (tmp_path / "one", unbroken))
    assert found.tolist() == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_finished_run_is_not_repeated(unbroken, tmp_path, no_weights):
    folder = Path(shutil.copytree(unbroken, tmp_path / "moved"))
    succeed(*STUDY, "--out", folder)
    assert_same_tables(folder, unbroken)


def test_steps_run_one_by_one_give_the_whole_run(unbroken, tmp_path):
    succeed("localize", *SMALL, "--out", tmp_path)
    succeed("sweep", tmp_path)
    succeed("localize", *SMALL, "--no-rope", "--out", tmp_path)
    succeed("intervene", tmp_path, "--alpha", 0, "--random-directions", 1, "--no-controls")
    succeed("add", tmp_path, "readout", "shuffled")
    assert_same_tables(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (("--seed", 1), "seed is 0 there and 1 here"),
        (("--pairs", 11), "pairs is 10 there and 11 here"),
        (("--model", "random:tiny"), "the model is"),
        (("--max-words", 600), "the test document glacier is"),
    ],
)
def test_a_different_run_is_refused_with_the_difference(change, difference, unbroken):
    before = contents(unbroken)
    assert difference in refusal(*STUDY, *change, "--out", unbroken)
    assert contents(unbroken) == before


def test_a_second_writer_is_refused(unbroken):
    with RunFolder(unbroken).locked():
        assert "Another process" in refusal(*STUDY, "--out", unbroken)
        assert "Another process" in refusal("sweep", unbroken)


def test_somebody_elses_files_are_not_replaced(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    assert "would replace its summary.json" in refusal(*STUDY, "--out", tmp_path)
    assert (tmp_path / "summary.json").read_text() == "mine"
