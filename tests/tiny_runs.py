"""Fixtures for runs of a tiny saved model, whose every number eager transformers can check."""

import shutil

import pytest
from command import invoke
from families import tiny_model, tokenizer

import reinstate
from reinstate._runner.worker import Worker

CONTEXT = 480
SMALL = {"heldout": "story:tram", "segments": 8, "segment_words": 12, "pairs": 6, "device": "cpu"}


@pytest.fixture(scope="session")
def tiny():
    return tiny_model("llama", max_position_embeddings=CONTEXT)


@pytest.fixture(scope="session")
def make_run(tiny, tmp_path_factory):
    """Localises the tiny model, on texts that fill its context."""
    model = tmp_path_factory.mktemp("model")
    tiny.save_pretrained(model)
    tokenizer().save_pretrained(model)

    def make(**settings):
        out = tmp_path_factory.mktemp("run")
        settings = {"steps": "behaviour,localize", "fit": "nouns:400", "max_tokens": CONTEXT} | SMALL | settings
        return reinstate.run_study(out, model=model, **settings).path

    return make


@pytest.fixture(scope="session")
def localised(make_run):
    return make_run()


@pytest.fixture
def folder(localised, tmp_path):
    return shutil.copytree(localised, tmp_path / "run")


@pytest.fixture
def command():
    """Runs `reinstate` and returns what it printed; with `refused`, its one-line error."""

    def run(*arguments, refused=False):
        printed = invoke(*arguments, "--device", "cpu")
        assert printed.status == 2 * refused, printed.err
        return printed.err if refused else printed.out

    return run


@pytest.fixture
def forbid_weights(monkeypatch):
    return lambda: monkeypatch.setattr(Worker, "model", lambda *_: pytest.fail("Weights were loaded."))
