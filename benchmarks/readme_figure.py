"""Draws the README's figure from the report's own charts.

python benchmarks/readme_figure.py runs/learned-stories docs/learned.svg
"""

import sys
from pathlib import Path

from reinstate._experiments import modules
from reinstate._figures import charts
from reinstate._figures.export import export
from reinstate._figures.parts import Figure, with_tips
from reinstate._run.folder import RunFolder

run, out = RunFolder(sys.argv[1]), Path(sys.argv[2])
parts = (part for module in modules("figures") for section in module.sections(run) for part in section.parts)
figures = {part.name: part for part in parts if isinstance(part, Figure)}

panels = figures["projection"].chart["concat"]
for panel, title in zip(panels, ("While reading", "While recalling"), strict=True):
    panel |= {"width": 140, "height": 190, "title": panel["title"] | {"text": f"{title}: {run.top_head}"}}

names = {"none": "Unedited", "temporal": "Removed", "random": "Random"}
edits = figures["accuracy-after-edit"].data.query("direction in @names and alpha in (0, 1)")
edits = edits.assign(label=edits["direction"].map(names), series="Accuracy")
x, looks = charts.category("label", "Edit of the direction", edits["label"], 110), {"Accuracy": charts.Look(charts.INK)}
marks = charts.estimates(with_tips(edits, edits["label"]), x, charts.accuracy_axis(), looks, linked=False)
for channel in ("fill", "shape"):
    marks[-1]["encoding"][channel]["legend"] = None
removal = charts.panel("The model's answers", [*charts.level(0.5, "chance"), *marks], 110, 190, "95% intervals")

chart = charts.side_by_side([charts.side_by_side(panels), removal], fill="independent", shape="independent")
files = export(Figure(out.stem, "", "", edits, chart))
out.write_bytes(files[out.name])
