"""Messages, and progress bars with the time left, on standard error or in a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

_FORMAT = "{desc}: {percentage:3.0f}% {bar} {n_fmt}/{total_fmt} {unit}, {elapsed} spent"
_LOG_FORMAT = "{desc}: {n_fmt}/{total_fmt} {unit}, {elapsed} spent"


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class _Lines:
    """A log file gets a line for each update, where a terminal would redraw one."""

    last = ""

    def write(self, text: str) -> None:
        if text.strip() not in ("", self.last):
            self.last = text.strip()
            tell(self.last.removesuffix(", 00:00 spent, ? left"))


@contextmanager
def progress(
    description: str, total: int, unit: str, done: int = 0, lasting: bool = False, steady: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yields advance(n). A bar that is not `lasting` appears only if the work takes a while, and then goes.

    Work that is not `steady` gets no time left. In a reading, each token takes longer than the one before.
    """
    live = sys.stderr.isatty() or "ipykernel" in sys.modules
    with tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        leave=lasting,
        delay=0 if lasting else 2 if live else 30,
        mininterval=0.2 if live else 30,
        miniters=1,
        smoothing=0,
        position=None if live else 0,  # a nested bar moves the cursor, which a log would show as text
        bar_format=(_FORMAT if live else _LOG_FORMAT) + (", {remaining} left" if steady else ""),
        file=sys.stderr if live else _Lines(),
    ) as bar:
        yield bar.update
