"""Scores labels of any length with an engine that looks one token ahead."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reinstate._errors import InputError
from reinstate._prompts.prompt import EncodedQuestion


class Continuations:
    """A sequence for each question, and one more for each proper start of a label that has several tokens."""

    def __init__(self, questions: Sequence[EncodedQuestion]) -> None:
        if not all(question.labels for question in questions):
            raise InputError("A question has no labels to compare. Give some, as labels=[' yes', ' no'].")
        width = max(len(question.labels) for question in questions)
        self.shape = (len(questions), width)
        self.owners: list[int] = []
        self.sequences: list[list[int]] = []
        tokens = []  # [sequences, labels]: what each label has next, or −1 where it took another way
        for owner, question in enumerate(questions):
            starts = dict.fromkeys(tuple(label[:n]) for label in question.labels for n in range(len(label)))
            for start in map(list, starts):
                self.owners.append(owner)
                self.sequences.append(question.ids + start)
                following = [label[len(start) :] if label[: len(start)] == start else [] for label in question.labels]
                tokens.append([rest[0] if rest else -1 for rest in following] + [-1] * (width - len(following)))
        self._counted = torch.tensor(tokens) >= 0
        self.labels = torch.tensor(tokens).clamp(min=0)

    def total(self, scores: Tensor) -> Tensor:
        """[variants, sequences, labels] to [variants, questions, labels]."""
        return torch.zeros(len(scores), *self.shape).index_add_(1, torch.tensor(self.owners), scores * self._counted)
