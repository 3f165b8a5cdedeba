"""Open a lidar file wherever it is, and tell whether it is still the file that was first opened.

A file's *fingerprint* is a digest that changes whenever the file does. It does not depend on the
file's address, so a renewed signature finds the same checkpoints.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from standwise.errors import InputError
from standwise.io.remote.address import Address, Location
from standwise.io.remote.fetching import FileVersion
from standwise.io.remote.stream import RemoteStream, Span

FINGERPRINT_BYTES, REMOTE_FINGERPRINT_BYTES = 2**16, 2**12
"""A file's fingerprint reads this many bytes at each end."""


@contextmanager
def open_stream(location: Location, version: FileVersion | None = None) -> Iterator[BinaryIO]:
    """Open a file for reading. A remote file must be of this version, if one is given."""
    if isinstance(location, Address):
        remote = RemoteStream(location, version)
        try:
            yield cast(BinaryIO, remote)
        except InputError:
            if remote.failure is None:
                raise
            raise remote.failure from None
        return
    try:
        with location.open("rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"Cannot read the lidar file {location}: {error.strerror}.") from error


def prefetch(stream: BinaryIO, spans: Iterable[Span]) -> None:
    """Fetch these ranges of bytes all at once, if the file is remote."""
    if isinstance(stream, RemoteStream):
        stream.prefetch(spans)


def version_of(stream: BinaryIO) -> FileVersion:
    """Return the size of an open file, with its tag or the time of its last change."""
    if isinstance(stream, RemoteStream):
        return stream.version
    status = os.fstat(stream.fileno())
    return FileVersion(status.st_size, None, status.st_mtime)


def fingerprint_spans(stream: BinaryIO) -> list[Span]:
    """Return the bytes that a file's fingerprint reads. A server's tag makes the end needless."""
    size, tag, _ = version_of(stream)
    length = REMOTE_FINGERPRINT_BYTES if isinstance(stream, RemoteStream) else FINGERPRINT_BYTES
    return [(0, length)] if tag else [(0, length), (max(0, size - length), size)]


def stream_fingerprint(stream: BinaryIO) -> str:
    """Return a digest of what is known of a file, and of its first and last bytes.

    A program can set back a local file's modification time. The time of the last status change
    (``ctime``) cannot be set back, so it is included too.
    """
    if isinstance(stream, RemoteStream):
        identity: tuple = tuple(stream.version)
    else:
        status = os.fstat(stream.fileno())
        identity = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    digest = hashlib.sha256(repr(identity).encode())
    for start, stop in fingerprint_spans(stream):
        stream.seek(start)
        digest.update(stream.read(stop - start))
    return digest.hexdigest()[:32]
