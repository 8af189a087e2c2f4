import numpy as np
import torch
from families import tokenizer
from reference import assert_close, eager

import reinstate
from reinstate._prompts.segments import partners
from reinstate._seeds import stream


def test_the_lag_table_agrees_with_an_eager_pass(make_run, tiny):
    run = reinstate.Run(make_run(steps="attention", segments=16))
    table, document = run.table("attention"), run.document("tram-shuffled")
    starts = run.table("segments").query("document == @document.name")["position"].tolist()
    memory = reinstate.LanguageModel(tiny, tokenizer()).read(document)

    def prompt(a, b):
        return memory.prompt(reinstate.Wording()(*(reinstate.Passage(document, at, at + 12) for at in (a, b))))

    partner = partners(len(starts), stream(0, f"partners {document.sha256}"))
    mass, retrieval, document_end = {}, {}, prompt(0, len(document) - 12).sources["b"][1]
    for number, start in enumerate(starts):
        shown = prompt(start, starts[partner[number]])
        full = eager(tiny, shown.input_ids)
        for slot, at in (("a", start), ("b", starts[partner[number]])):
            retrieval[at] = retrieval.get(at, 0) + full.mean_output(shown.spans[slot]) / 2
            mass[at] = mass.get(at, 0) + full.profile(shown.spans[slot], (0, document_end)) / 2
    places = {at + 12 * lag for at in starts for lag in range(-5, 6) if 0 <= at + 12 * lag <= len(document) - 12}
    spans = {at: prompt(at, at).sources["a"] for at in places}
    mean_retrieval = torch.stack(list(retrieval.values())).mean(0)
    mean_encoding = torch.stack([full.mean_value(spans[at]) for at in starts]).mean(0)
    expected = []
    for row in table.itertuples():
        head, span = 4 * int(row.head[1]) + int(row.head[3]), spans[row.position + 12 * row.lag]
        centred = (retrieval[row.position] - mean_retrieval)[head], (full.mean_value(span) - mean_encoding)[head]
        expected.append([mass[row.position][head, slice(*span)].sum(), torch.cosine_similarity(*centred, dim=0)])
    assert_close(table[["mass", "similarity"]].to_numpy(), np.array(expected))
    assert set(table["position"] + 12 * table["lag"]) == places
    assert run.summary["lag"]["mass"]["top"]["head"] == run.summary["top_head"]
