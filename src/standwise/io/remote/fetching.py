"""Fetch a remote file or a range of its bytes, and list the files under a prefix.

obstore retries a request that fails, and checks that the answer is the range that was asked for.
Its errors quote the whole address and the server's answer, either of which may hold a signature.
So they are put into other words here, and are not chained to the error that is raised.
"""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from standwise.errors import InputError
from standwise.io.remote import stores
from standwise.io.remote.address import Address, Location

Answer = TypeVar("Answer")

_CAUSES = {
    r"redirect without LOCATION|BareRedirect|AuthorizationHeaderMalformed": (
        "the bucket is in another region. Set the environment variable AWS_REGION to its own"
    ),
    r"(?i)certificate": "the server's certificate is not trusted. Ask its owner, or download it",
    r"MissingContentLength|Content-Length Header missing": (
        "the server does not say how long it is. Save it in a browser, and give that file"
    ),
    r"MissingAccount|Account must be specified": (
        "no storage account is named. Set the environment variable AZURE_STORAGE_ACCOUNT_NAME"
    ),
    r"UnexpectedRange|ContentRange|Range Not Satisfiable|status: 416": (
        "the server does not have the bytes that were asked for, so the file is empty, was cut "
        "short or has changed. Check it, and run again"
    ),
    r"TimedOut|timed out": "the server does not answer in time. Run again later",
    r"kind: Connect|ConnectError": "the server cannot be reached. Check the address and network",
}
"""For each sign in an error of obstore, its cause and cure."""


class FetchError(InputError):
    """A remote file cannot be had. Unlike damage to a file, this is never passed over."""


class RangesIgnoredError(FetchError):
    """A server answers with a whole file when it is asked for a part."""


class FileVersion(NamedTuple):
    """What a server says of a file, by which a change to it is noticed."""

    size: int
    tag: str | None
    """The entity tag (ETag), which changes with the content. Some servers give none."""
    modified_s: float
    """The time of the last change, or 0 if the server gives none."""


class Fetched(NamedTuple):
    """Some bytes of a file, and the version of the file that they are from."""

    content: bytes
    version: FileVersion


def fetch(address: Address, span: tuple[int, int] | None = None) -> Fetched:
    """Return a file, or its bytes from a start to a stop, as far as it reaches."""
    began = time.monotonic()
    for attempt in range(stores.MAX_RETRIES + 1):
        content, version = _worded(address, lambda store, key: _get(store, key, span))
        if content is not None:
            return Fetched(content, version)
        # If there is a tag, obstore has resumed the answer as often as it may. One more request
        # then shows whether the cause is a change to the file.
        if (version.tag and attempt) or time.monotonic() - began > stores.MAX_RETRYING_S:
            break
        time.sleep(min(stores.FIRST_PAUSE_S * 2**attempt, stores.LONGEST_PAUSE_S))
    raise FetchError(
        f"Cannot fetch {address}: the transfer broke off every time. Check the file and the "
        "network, and run again: finished blocks are kept."
    )


def read_whole(location: Location) -> bytes:
    """Return the content of a local or a remote file."""
    if isinstance(location, Address):
        return fetch(location).content
    try:
        return location.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {location}: {error.strerror}.") from error


def list_bucket(prefix: Address, nested: bool = True) -> list[Address]:
    """Return the files under a prefix of a bucket, and if ``nested``, those of its sub-folders."""

    def list_keys(store: Any, key: str) -> list[str]:
        folder = key.removesuffix("/") or None
        if nested:
            return [file["path"] for page in store.list(folder) for file in page]
        return [file["path"] for file in store.list_with_delimiter(folder)["objects"]]

    keys = sorted(_worded(prefix, list_keys))
    return [Address(prefix.scheme, prefix.host, f"/{key}") for key in keys]


def changed_error(location: Location) -> FetchError:
    """Return the error to raise for a file that is no longer as it was when it was opened."""
    return FetchError(
        f"{location} has changed since the run began. Run again, and it will be read as it is now."
    )


def _get(store: Any, key: str, span: tuple[int, int] | None) -> tuple[bytes | None, FileVersion]:
    """Make one request, and return its bytes, or None if they break off, and the file's version.

    obstore resumes such an answer by itself only if the server gives entity tags.
    """
    from obstore.exceptions import BaseError

    answer = store.get(key, options={"range": span} if span else {})
    (start, stop), facts = answer.range, answer.meta
    version = FileVersion(facts["size"], facts["e_tag"], facts["last_modified"].timestamp())
    try:
        content = bytes(answer.bytes())
    except (BaseError, OSError):
        return None, version
    return content if len(content) == stop - start else None, version


def _worded(address: Address, request: Callable[[Any, str], Answer]) -> Answer:
    """Call a function with the store and the key of an address, and word any failure."""
    from obstore.exceptions import BaseError

    try:
        return request(*stores.store_of(address))
    except (BaseError, OSError, ValueError, NotImplementedError) as error:
        failure = _failure(address, error)
    raise failure  # Within the handler, Python would attach the library's error to this one.


def _failure(address: Address, error: Exception) -> FetchError:
    """Return an error that says why obstore failed, in none of obstore's words."""
    from obstore.exceptions import NotSupportedError, PermissionDeniedError, UnauthenticatedError

    text, opening = str(error), f"Cannot fetch {address}:"
    status = re.search(r"status: (\d{3})\b", text)
    if isinstance(error, NotSupportedError) or "NotPartial" in text:
        return RangesIgnoredError(
            f"{opening} the server sends whole files only, and not ranges of bytes. Download the "
            "file, and give its path."
        )
    if isinstance(error, FileNotFoundError) or (status and status[1] == "404"):
        return FetchError(f"{opening} it does not exist. Check the address.")
    is_refused = isinstance(error, PermissionDeniedError | UnauthenticatedError)
    if is_refused or (status and status[1] in ("401", "403")):
        cure = "Check the address and any password. If it is signed, renew the signature"
        if address.is_in_bucket:
            prefix = stores.VARIABLE_PREFIXES[address.scheme]
            cure = f"Check the address, and the credentials in the {prefix}... variables"
        return FetchError(f"{opening} access is denied. {cure}.")
    for sign, cause in _CAUSES.items():
        if re.search(sign, text):
            return FetchError(f"{opening} {cause}.")
    cause = f"the server answers with the error {status[1]}" if status else "the request fails"
    return FetchError(
        f"{opening} {cause}. Check the address, or run again later: finished blocks are kept."
    )
