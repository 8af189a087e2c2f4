"""Where does the code come from? Repeats localisation in a subfolder, with RoPE off or with random weights."""

from reinstate._engine.rope import has_rope
from reinstate._results import summarize
from reinstate._store import RunFolder
from reinstate._study.steps import localization
from reinstate._study.study import Study


def run(study: Study, variant: str) -> None:
    """`variant` is the setting to turn on: no_rope or random_init."""
    if study.settings.no_rope or study.settings.random_init:
        study.note("This run has RoPE off or random weights itself, so it is not repeated with either.")
        return
    if variant == "no_rope" and not has_rope(study.spec.text_config):
        study.note("The model has no rotary position embedding, so the repeat with RoPE off does not apply.")
        return
    localization.run(study)
    folder = RunFolder(study.folder.path / variant.replace("_", "-"))
    if not folder.exists:
        for name in study.manifest["documents"]:
            folder.write_text(f"documents/{name}", study.document(name).text)
        folder.write_table("segments", study.table("segments"))
        model = {key: value for key, value in study.manifest["model"].items() if key != "random_weights"}
        settings = study.manifest["settings"] | {variant: True, "steps": ["localize"]}
        folder.write_json("manifest", study.manifest | {"model": model, "settings": settings})
    localization.run(Study(folder, study.spec, study.scheduler))
    folder.write_json("summary", summarize(folder))
