"""What a page is made of. Every string here is plain text, and is escaped where it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

Spec = dict[str, Any]  # a Vega-Lite chart, or a part of one


@dataclass(frozen=True)
class Figure:
    name: str  # of its files in figures/; never made from a user's text
    title: str
    caption: str
    data: pd.DataFrame  # its CSV
    chart: Spec


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    parts: Sequence[Figure | Table | str | None]  # a string is a paragraph; None is left out
