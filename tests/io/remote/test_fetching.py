"""Fetching from a web server: its secrets, its failures, and the limits of patience."""

import base64
import pickle
import socket
import traceback
from pathlib import Path, PureWindowsPath

import pytest
from servers import FAULTS, serving

from standwise.errors import InputError
from standwise.io.files import as_locations, as_paths
from standwise.io.remote import stores
from standwise.io.remote.address import Address
from standwise.io.remote.fetching import FetchError, fetch
from standwise.io.remote.stream import RemoteStream

CONTENT = bytes(range(256)) * 400
SECRET = "hush"
QUERY = f"se=2030-01-01T00%3A00Z&sig={SECRET}%2B%2F%3D"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(stores, "LONGEST_PAUSE_S", 0.002)
    (tmp_path / "a.laz").write_bytes(CONTENT)
    with serving(tmp_path) as site:
        yield site


def signed(url):
    return Address.parse(f"{url}?{QUERY}".replace("://", f"://ann:{SECRET}%40@"))


def message_of_failure(address, span=(0, 10)):
    """The message, after checking that no secret is in it or in its traceback."""
    with pytest.raises(FetchError) as failure:
        fetch(address, span)
    assert failure.value.__context__ is None
    assert SECRET not in "".join(traceback.format_exception(failure.value))
    return str(failure.value)


@pytest.mark.parametrize(
    ("name", "written"),
    [("a.laz", "a.laz"), ("ö 1+2.laz", "ö 1+2.laz"), ("ö 1+2%.laz", "%C3%B6%201%2B2%25.laz")],
)
def test_the_signature_and_the_password_reach_the_server_as_given(site, name, written):
    (site.folder / name).write_bytes(CONTENT)
    site.query = QUERY
    site.authorization = "Basic " + base64.b64encode(f"ann:{SECRET}@".encode()).decode()
    address = pickle.loads(pickle.dumps(signed(f"{site.url}/{written}")))
    assert fetch(address, (5, 300)).content == CONTENT[5:300]
    assert address.name == name
    assert SECRET not in f"{address} {address!r} {address.parent / 'b'} {address.parts}"


@pytest.mark.parametrize("has_tags", [True, False])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_failure_is_retried(site, fault, has_tags):
    site.fails_every, site.faults, site.has_tags = 2, (fault,), has_tags
    for start in range(4):
        assert fetch(signed(f"{site.url}/a.laz"), (start, 9000)).content == CONTENT[start:9000]
    assert site.failed >= 3


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_failure_is_given_up(site, fault):
    site.fails_every, site.faults, site.has_tags = 1, (fault,), False
    assert "finished blocks are kept" in message_of_failure(signed(f"{site.url}/a.laz"))
    assert site.failed == 1 + stores.MAX_RETRIES


def test_an_answer_that_always_breaks_off_is_not_resumed_without_end(site):
    site.fails_every, site.faults = 1, ("short",)
    assert "broke off" in message_of_failure(signed(f"{site.url}/a.laz"), (0, 9000))
    assert site.failed == 2 * (1 + stores.MAX_RETRIES)


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "is denied"), (403, "renew the signature"), (404, "not exist"), (400, "error 400")],
)
def test_a_refusal_is_named_and_not_retried(site, status, words):
    requests = []
    site.before = lambda path: requests.append(path) or status
    assert words in message_of_failure(signed(f"{site.url}/a.laz"))
    assert requests == ["/a.laz"]


def test_bytes_that_the_file_lacks(site):
    assert "cut short" in message_of_failure(signed(f"{site.url}/a.laz"), (10**6, 10**6 + 5))


def test_a_silent_server_and_an_absent_one(site, monkeypatch):
    monkeypatch.setattr(stores, "MAX_SILENCE_S", 0.05)
    monkeypatch.setattr(stores, "MAX_RETRIES", 1)
    site.delay_s = 0.5
    assert "does not answer in time" in message_of_failure(signed(f"{site.url}/a.laz"))
    with socket.socket() as deaf:  # It holds a port, on which nothing listens.
        deaf.bind(("127.0.0.1", 0))
        address = signed(f"http://127.0.0.1:{deaf.getsockname()[1]}/a.laz")
        monkeypatch.setattr(stores, "MAX_SILENCE_S", 10)
        assert "cannot be reached" in message_of_failure(address)


def test_a_stream_reads_like_a_file_and_joins_neighbouring_ranges(site):
    stream = RemoteStream(Address.parse(f"{site.url}/a.laz"))
    stream.prefetch([(50_000, 50_100), (50_100, 60_000), (90_000, 10**6), (0, 50)])
    assert sorted(request.size for request in site.served) == [10_000, 12_400, 16_384]
    for start, size in [(0, 20), (16_380, 20), (55_000, 10_000), (102_390, 50), (200_000, 5)]:
        stream.seek(start)
        assert stream.read(size) == CONTENT[start : start + size]
    assert stream.seek(0, 2) == len(CONTENT)


@pytest.mark.parametrize(
    "given",
    [
        f"ftp://ann:{SECRET}@example.invalid/a.laz",
        f"https://ann:{SECRET}/more@example.invalid/a.laz",
        f"s3://key:{SECRET}@bucket/a.laz",
        f"s3://bucket/a.laz?sig={SECRET}",
        f"https:/example.invalid/a.laz?sig={SECRET}",
        Path(f"https://example.invalid/a.laz?sig={SECRET}"),
        str(PureWindowsPath(f"https://example.invalid/a.laz?sig={SECRET}")),
    ],
)
def test_a_faulty_address_is_refused_without_being_repeated(given):
    with pytest.raises(InputError) as failure:
        as_locations(given)
    assert SECRET not in "".join(traceback.format_exception_only(failure.value))


def test_addresses_are_kept_as_written_and_paths_stay_paths():
    given = ["HTTPS://example.invalid/a//b.laz", "s3://bucket/my tiles/", "C://lidar", "s3"]
    assert as_locations(given) == [
        Address("https", "example.invalid", "/a//b.laz"),
        Address("s3", "bucket", "/my tiles/"),
        Path("C://lidar"),
        Path("s3"),
    ]
    with pytest.raises(InputError, match=r"invalid/a\.tif is an address, but only point clouds"):
        as_paths(f"https://example.invalid/a.tif?sig={SECRET}")


@pytest.mark.parametrize(
    "mistyped", [f"https://ann:12/{SECRET}@127.0.0.1/a.laz", f"https//127.0.0.1/a.laz?sig={SECRET}"]
)
def test_a_mistyped_address_is_refused_without_repeating_its_secret(mistyped):
    with pytest.raises(InputError) as refusal:
        as_locations(mistyped)
    assert SECRET not in str(refusal.value)
