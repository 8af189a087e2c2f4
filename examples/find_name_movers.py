"""Find GPT-2 small's name movers by path patching, after Wang et al. (2022).

python examples/find_name_movers.py [FIRST_LAYER]

Each head in turn returns what it would for three unrelated names, while later attention is held as it was.
"""

import sys

import pandas as pd

import reinstate

SENTENCE = "When {} and {} went to the store, {} gave a drink to"
NAMES = ["Mary", "John", "Anna", "Tom", "Sarah", "Paul", "Kate", "James", "Alice", "David", "Lucy", "Mark"]

lm = reinstate.load("openai-community/gpt2")
memory = lm.read(None, intro="{document}")  # this task has no document
clean, corrupted = [], []
for number in range(len(NAMES)):
    receiver, giver, *others = NAMES[number:] + NAMES[:number]
    opening = SENTENCE.format(*((receiver, giver) if number % 2 else (giver, receiver)), giver)
    clean.append(reinstate.Question("Story", [f" {receiver}", f" {giver}"], reply=opening))
    corrupted.append(reinstate.Question("Story", reply=SENTENCE.format(*others)))

layers, heads, _ = lm.shape
frozen = [reinstate.Patch(f"L{layer}.attn", clean, at="answer") for layer in range(layers)]
variants = {"clean": []}
for layer in range(int(sys.argv[1]) if sys.argv[1:] else 0, layers):
    for head in lm.heads[layer * heads : (layer + 1) * heads]:
        variants[head] = [reinstate.Patch(head, corrupted, at="answer"), *frozen[layer + 1 :]]

logp = memory.ask_each(clean, variants).swaplevel()
margin = pd.DataFrame(logp[q.labels[0]][row] - logp[q.labels[1]][row] for row, q in enumerate(clean)).mean()
print(f"The receiver leads the giver by {margin['clean']:.2f} logits. The share that each head's direct path carries:")
print((1 - margin / margin["clean"]).nlargest(5).round(2).rename_axis(None).to_string())
