"""The address of a file on a web server or in a bucket.

An address may carry *secrets*: a user and password before the host, and a signature in the query,
which is all that follows a question mark. They are kept apart from the rest, and are left out
whenever the address is turned into text. An address is never made a ``Path``, which would spoil its
slashes.
"""

import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urljoin, urlsplit

from standwise.errors import InputError

WEB_SCHEMES = ("https", "http")
BUCKET_SCHEMES = ("s3", "gs", "az")
_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
"""A scheme has two letters or more, so that a drive of Windows is none."""
_SPOILT_BY_PATH = re.compile(rf"(?:{'|'.join(WEB_SCHEMES + BUCKET_SCHEMES)}):[/\\]", re.IGNORECASE)
_WITHOUT_COLON = re.compile(rf"(?:{'|'.join(WEB_SCHEMES)})//", re.IGNORECASE)
_HOST = re.compile(r"(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """A remote file or prefix. It has those members of a ``Path`` that messages need.

    >>> address = Address.parse("https://ann:password@example.org/lidar/tile%201.laz?sig=secret")
    >>> print(address, address.name, sep=" is ")
    https://example.org/lidar/tile%201.laz is tile 1.laz
    """

    scheme: str
    host: str
    """The server with any port, or the bucket."""
    path: str
    """All between the host and the query, as it was written."""
    query: str = field(default="", repr=False)
    login: str = field(default="", repr=False)
    """The user and password, as they were written."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Split an address into its parts. No error repeats any part that could be secret."""
        scheme, _, rest = text.strip().partition("://")
        scheme = scheme.lower()
        if scheme not in WEB_SCHEMES + BUCKET_SCHEMES:
            known = ", ".join(f"{name}://" for name in WEB_SCHEMES + BUCKET_SCHEMES)
            raise InputError(
                f"Lidar cannot be read from an address that begins with {scheme}://. Use {known} "
                "or the path of a local file."
            )
        if scheme in WEB_SCHEMES:
            rest = rest.partition("#")[0]
        rest, _, query = rest.partition("?")
        authority, slash, path = rest.partition("/")
        login, _, host = authority.rpartition("@")
        # In "ann:12/x@host", the first half of a password passes for a port.
        splits_password = not login and ":" in host and "@" in path.partition("/")[0]
        if splits_password or not _HOST.fullmatch(host):
            raise InputError(
                f"An address that begins with {scheme}:// has no valid server or bucket after "
                "that. In a password, write / as %2F, ? as %3F and # as %23. Elsewhere, write @ "
                "as %40."
            )
        address = cls(scheme, host, slash + path, query, login)
        if address.is_in_bucket and (query or login):
            raise InputError(
                f"The address {address} was given with a password or a question mark, which a "
                "bucket does not take. Put credentials in the environment, or give the file's "
                "signed https:// address."
            )
        return address

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}{self.path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path.removesuffix('/')}/{name}")

    @property
    def is_in_bucket(self) -> bool:
        """Whether the address is one of object storage, and not of a web server."""
        return self.scheme in BUCKET_SCHEMES

    @property
    def key(self) -> str:
        """The path of the file within its bucket or server, without escapes."""
        return (self.path if self.is_in_bucket else unquote(self.path)).removeprefix("/")

    @property
    def parts(self) -> tuple[str, ...]:
        """The host, the folders and the name."""
        return self.host, *filter(None, self.key.split("/"))

    @property
    def name(self) -> str:
        """The name of the file."""
        return self.parts[-1]

    @property
    def suffix(self) -> str:
        """The end of the file's name, from its last dot. A prefix has none."""
        return posixpath.splitext(self.key)[1]

    @property
    def parent(self) -> Self:
        """The folder that holds the file, with the same secrets."""
        return replace(self, path=posixpath.dirname(self.path))

    def follow(self, link: str) -> "Address":
        """Return the address to which a link in this file leads. It is never a local file.

        A relative link keeps this address's signature unless it has its own, because one signature
        often serves a whole folder. A link that names its server gets no secret.
        """
        link = link.strip()
        if link.startswith("//"):
            link = f"{self.scheme}:{link}"
        if is_address(link) and not link.lower().startswith("file:"):
            return Address.parse(link)
        if "\\" in link or re.match(r"(?i)file:|[a-z]:", link):
            raise InputError(
                f"The remote catalogue {self} names a file on this computer, which is not allowed. "
                "Its links must be relative, or addresses."
            )
        if self.is_in_bucket:
            path = posixpath.normpath(posixpath.join(posixpath.dirname(self.path), link))
            return replace(self, path=path)
        joined = urlsplit(urljoin(f"http://host{self.path}", link))
        return replace(self, path=joined.path, query=joined.query or self.query)


Location = Path | Address
"""Where a file is: on this computer or its network drives, or at an address."""


def is_address(given: object) -> bool:
    """Return whether something is an address, or the text of one.

    >>> is_address("s3://bucket/tiles/"), is_address("C://lidar"), is_address("tiles/*.laz")
    (True, False, False)
    """
    return isinstance(given, Address) or (isinstance(given, str) and bool(_SCHEME.match(given)))


def as_location(given: "str | Location") -> Location:
    """Return the address or the path that a user gave."""
    if isinstance(given, Address):
        return given
    if is_address(given):
        return Address.parse(str(given))
    if _SPOILT_BY_PATH.match(str(Path(given))):
        raise InputError(
            "An address has lost one of the two slashes after its colon. In Python, give it as "
            "text, and not as a Path."
        )
    if _WITHOUT_COLON.match(str(given)):
        raise InputError("An address lacks the colon before its two slashes, as in https://.")
    return Path(given)


def resolved(location: Location) -> Location:
    """Return a path without links, by which two files can be compared, or else the address."""
    return location.resolve() if isinstance(location, Path) else location


def refuse_address(given: object) -> None:
    """Refuse an address where only a local file will do."""
    if is_address(given):
        address = given if isinstance(given, Address) else Address.parse(str(given))
        raise InputError(
            f"{address} is an address, but only point clouds are read from addresses. Download "
            "the file, and give its path."
        )
