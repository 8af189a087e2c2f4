"""Tells local checkpoints apart, down to one edited head or one changed line of a chat template."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from reinstate._atomic import write_atomically
from reinstate._cache import cache_folder
from reinstate._errors import InputError
from reinstate._models.files import weight_files
from reinstate._progress import progress

_BESIDE_WEIGHTS = (
    "config.json", "*.py", "tokenizer*", "*.model", "vocab*", "merges*", "*_tokens*.json", "chat_template*",
)  # fmt: skip
_WORTH_CACHING = 2**26  # bytes


def fingerprint(folder: Path) -> str:
    others = {path for pattern in _BESIDE_WEIGHTS for path in folder.glob(pattern) if path.is_file()}
    paths, whole = [*sorted(others), *weight_files(folder)], hashlib.sha256()
    with ThreadPoolExecutor(8) as threads, progress("Hashing the model", len(paths), "files") as advance:
        for digest in threads.map(_digest, paths):
            whole.update(digest)
            advance(1)
    return f"files-{whole.hexdigest()[:16]}"


def _digest(path: Path) -> bytes:
    """A large file is read only once for as long as it is untouched."""
    status = path.stat()
    stamp = repr((path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    saved = cache_folder() / "hashes" / hashlib.sha256(stamp.encode()).hexdigest()
    with suppress(OSError):
        if digest := saved.read_bytes():  # empty while another job writes it
            return digest
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Fix its permissions.") from error
    if status.st_size >= _WORTH_CACHING:
        with suppress(InputError):  # a cache that cannot be written only costs time
            write_atomically(saved, digest)
    return digest
