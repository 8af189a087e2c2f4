"""A job's memory limit, and pinned memory."""

import psutil
import pytest
import torch
from families import tiny_model, tokenizer
from samples import story

import reinstate
from reinstate._engine import host
from reinstate._engine.prefix import LayerShape

MIB = 2**20


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host, "_GROUPS", tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write


def version_2(folder, limit, used=60 * MIB):
    stat = f"anon {30 * MIB}\nfile {30 * MIB}\nshmem {10 * MIB}\nactive_file {5 * MIB}\ninactive_file {15 * MIB}"
    return {f"{folder}/memory.max": limit, f"{folder}/memory.current": used, f"{folder}/memory.stat": stat}


def version_1(folder, limit):
    stat = f"inactive_file 0\ntotal_active_file {5 * MIB}\ntotal_inactive_file {15 * MIB}"
    files = {"limit_in_bytes": limit, "usage_in_bytes": 60 * MIB, "stat": stat}
    return {f"memory/{folder}/memory.{name}": content for name, content in files.items()}


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/job_7/step_0", **version_2("job_7", 100 * MIB), **version_2("job_7/step_0", "max")},
        {"membership": "0::/", **version_2(".", 100 * MIB)},
        {"membership": "5:cpu:/\n4:memory:/job_7\n0::/", **version_1("job_7", 100 * MIB), **version_1(".", 2**63)},
        {"membership": "4:memory:/docker/not:mounted", **version_1(".", 100 * MIB)},
    ],
    ids=["slurm", "container", "slurm, version 1", "container, version 1"],
)
def test_the_jobs_limit_counts_and_cached_files_do_not(job, files):
    job(files)
    assert (host.total_bytes(), host.free_bytes()) == (100 * MIB, 60 * MIB)


@pytest.mark.parametrize("files", [{}, {"membership": "0::/user", **version_2("user", "max")}])
def test_without_a_limit_the_machine_counts(job, files):
    job(files)
    assert host.total_bytes() == psutil.virtual_memory().total


def test_a_job_with_too_little_memory_is_refused_and_not_killed(job):
    lm = reinstate.LanguageModel(tiny_model("llama"), tokenizer())
    job({"membership": "0::/", **version_2(".", 40 * MIB + 1000)})
    with pytest.raises(reinstate.InputError, match=r"needs .* GiB of host memory"):
        lm.read(story())
    with pytest.raises(reinstate.InputError, match="The weights of random:small need"):
        reinstate.load("random:small", device="cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("tokens", [4096, 4097])
def test_pinned_memory_is_counted_as_torch_takes_it_and_is_given_back(tokens):
    def held():
        return torch.cuda.host_memory_stats()["allocated_bytes.current"]

    shape = LayerShape(torch.device("cuda"), torch.bfloat16, 32, 8, 128, 128)
    torch.cuda.synchronize()
    host.release_pinned()
    before = held()
    shape.allocate(tokens, on_host=True)
    assert held() - before == shape.host_bytes(tokens)
    host.release_pinned()
    assert held() == before
