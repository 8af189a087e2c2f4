"""A program or script that was written against the release keeps working. Additions are allowed."""

import json

import pytest
from command import succeed

import reinstate
from released import surface
from released.stored import PRESET_RUNS


def positional(parameters):
    return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]


def test_every_signature_is_kept(released):
    today = surface.signatures()
    assert not released["signatures"].keys() - today.keys()
    for name, before in released["signatures"].items():
        now = today[name]
        assert [each for each in before if each not in now] == [], name
        assert positional(now)[: len(positional(before))] == positional(before), name
        added = [each for each in now if each not in before]
        assert all(default is not None or kind.startswith("VAR_") for _, kind, default in added), name


def test_every_field_and_attribute_is_kept(released, planted, stored):
    today = {"fields": surface.fields(), "attributes": surface.attributes(planted, stored / "finished")}
    for kind, classes in today.items():
        for name, before in released[kind].items():
            assert set(before) <= set(classes[name]), name


def test_the_classes_keep_their_bases():
    assert "InputError" in reinstate.__all__
    assert issubclass(reinstate.InputError, ValueError)
    for edit in (reinstate.Scale, reinstate.Zero, reinstate.Patch, reinstate.Apply):
        assert issubclass(edit, reinstate.Edit)


def test_every_command_keeps_its_arguments_and_flags(released):
    assert succeed("--version").strip()
    for command, before in released["commands"].items():
        now = surface.usage(command)
        assert len(now["arguments"]) >= len(before["arguments"]), command
        for place, (required, repeatable) in enumerate(now["arguments"]):
            was_required, was_repeatable = [*before["arguments"], *[(False, False)] * (place + 1)][place]
            assert required <= was_required and repeatable >= was_repeatable, command
        assert not before["flags"].keys() - now["flags"].keys(), command
        for flag, (takes_value, required, default) in now["flags"].items():
            took_value, was_required, old_default = before["flags"].get(flag, (takes_value, False, None))
            assert takes_value == took_value and required <= was_required, (command, flag)
            assert old_default in (None, default), (command, flag)


@pytest.mark.parametrize("preset", PRESET_RUNS)
def test_the_presets_keep_their_values(preset, released, tmp_path):
    settings = reinstate.run_study(tmp_path, preset=preset, **PRESET_RUNS[preset]).manifest["settings"]
    assert {key: settings[key] for key in released["presets"][preset]} == released["presets"][preset]


def test_every_setting_is_accepted_in_python_and_in_a_study_file(released, tmp_path):
    resources = {
        "device": "cpu", "gpu_memory": None, "workers": 1, "address": None, "gpus_per_worker": 1,
        "trust_remote_code": False,
    }  # fmt: skip
    settings = released["presets"]["paper"] | resources
    assert reinstate.run_study(tmp_path / "run", **settings).summary["steps"]["no_document"]
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value is not None]
    (tmp_path / "study.toml").write_text("".join(lines), "utf-8")
    succeed("run", tmp_path / "study.toml", "--dry-run", "--out", tmp_path / "run")  # refused if it were another run
