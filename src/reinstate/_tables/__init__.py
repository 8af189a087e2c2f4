"""The Book-SORT benchmark and people's judgments, as spreadsheets save them."""

from reinstate._tables.booksort import Excerpt, read_booksort

__all__ = ["Excerpt", "read_booksort"]
