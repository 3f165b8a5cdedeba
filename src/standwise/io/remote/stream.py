"""Read a remote file as if it were a local one.

A request takes far longer than a read from a disk. So the ranges of bytes that will be needed are
best named first, with ``prefetch``, which fetches them all at once. A *span* is the start and the
stop of a range.
"""

import io
from collections.abc import Iterable
from typing import Any

from standwise.execution import in_waiting_threads
from standwise.io.remote.address import Address
from standwise.io.remote.fetching import FetchError, FileVersion, changed_error, fetch

END_BYTES = 2**14
"""So many bytes are fetched at the start of a file, and for any read that was not prefetched."""
MAX_REQUEST_BYTES = 2**22
MAX_GAP_BYTES = 2**11
"""Spans this close together are fetched in one request."""

Span = tuple[int, int]


class RemoteStream(io.RawIOBase):
    """A remote file, of which all bytes are from one version.

    Without a ``version``, the start of the file is fetched at once, and tells it.
    """

    def __init__(self, address: Address, version: FileVersion | None = None) -> None:
        self.address = address
        self.failure: FetchError | None = None
        """The error of a read. A library that called it may have turned that into another."""
        self._position = 0
        self._held: dict[int, bytes] = {}  # the fetched bytes, by their start
        if version is None:
            self._held[0], version = fetch(address, (0, END_BYTES))
        self.version = version

    def prefetch(self, spans: Iterable[Span]) -> None:
        """Fetch those of the spans that are not held yet."""
        within_file = ((start, min(stop, self.version.size)) for start, stop in spans)
        lacking = [span for span in within_file if span[0] < span[1] and not self._find(*span)]
        requests = _joined(lacking)
        for (start, _), content in zip(
            requests, in_waiting_threads(self._fetch, requests), strict=True
        ):
            if len(content) > len(self._held.get(start, b"")):
                self._held[start] = content

    def readinto(self, buffer: Any) -> int:
        """Fill a buffer from the current position, as far as the file reaches."""
        target = memoryview(buffer).cast("B")
        start, stop = self._position, min(self._position + len(target), self.version.size)
        if stop <= start:
            return 0
        if not self._find(start, stop):
            self.prefetch([(start, max(stop, start + END_BYTES))])
        target[: stop - start] = self._find(start, stop)
        self._position = stop
        return stop - start

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to another position, and return it."""
        self._position = offset + (0, self._position, self.version.size)[whence]
        return self._position

    def readable(self) -> bool:
        """Return True, as the file can be read."""
        return True

    def seekable(self) -> bool:
        """Return True, as the file can be read in any order."""
        return True

    def _find(self, start: int, stop: int) -> memoryview:
        """Return the bytes of a span if they are held, and otherwise none."""
        for first, content in self._held.items():
            if first <= start and stop <= first + len(content):
                return memoryview(content)[start - first : stop - first]
        return memoryview(b"")

    def _fetch(self, span: Span) -> bytes:
        try:
            content, version = fetch(self.address, span)
            if version != self.version:
                raise changed_error(self.address)
        except FetchError as error:
            self.failure = error
            raise
        return content


def _joined(spans: Iterable[Span]) -> list[Span]:
    """Return fewer spans that cover these. None of them is split.

    >>> _joined([(90_000, 90_010), (0, 100), (100, 300)])
    [(0, 300), (90000, 90010)]
    """
    joined: list[Span] = []
    for start, stop in sorted(spans):
        first, last = joined[-1] if joined else (0, 0)
        if joined and start <= last + MAX_GAP_BYTES and stop - first <= MAX_REQUEST_BYTES:
            joined[-1] = first, max(last, stop)
        else:
            joined.append((start, stop))
    return joined
