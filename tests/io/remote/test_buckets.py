"""Lidar in object storage. Every endpoint here is a server of the test's own, on loopback."""

import logging
import os

import numpy as np
import pytest
from clouds import forest
from octrees import FORMS, write_forms
from servers import serving

from standwise.errors import InputError
from standwise.io.las.listing import list_clouds
from standwise.io.las.points import read_piece
from standwise.io.las.selection import select
from standwise.io.remote import stores
from standwise.io.remote.address import Address
from standwise.workflow.measure import open_lidar

POINTS = forest(width=100, depth=60, density=1)
KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret"}


def isolate(monkeypatch, home, url):
    """Hide the user's own cloud settings, and point every cloud and metadata service at a URL."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE", "APPDATA"):
        monkeypatch.setenv(name, str(home))
    for name in ("AWS_ENDPOINT_URL", "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, url)
    for name in ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT"):
        monkeypatch.setenv(name, f"{url}/metadata")
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, url.removeprefix("http://"))
    # A request for any other host would go to the test's own server too.
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")


@pytest.fixture(scope="module")
def survey(tmp_path_factory):
    return write_forms(tmp_path_factory.mktemp("site") / "lidar", POINTS, (50,), ())


@pytest.fixture(scope="module")
def s3_url(survey):
    """A server like S3 with the survey in the buckets ``public`` and ``private``."""
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    with pytest.MonkeyPatch.context() as monkeypatch:
        isolate(monkeypatch, survey.parent, url)
        keys = {name.lower(): value for name, value in KEYS.items()}
        client = boto3.client("s3", "us-east-1", endpoint_url=url, **keys)
        for bucket, access in (("public", "public-read"), ("private", "private")):
            client.create_bucket(Bucket=bucket, ACL=access)
            for path in filter(lambda path: path.is_file(), survey.rglob("*")):
                key = f"my survey/{path.relative_to(survey).as_posix()}"
                client.put_object(Bucket=bucket, Key=key, Body=path.read_bytes(), ACL=access)
    yield url
    server.stop()


@pytest.fixture
def s3(s3_url, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path, s3_url)


def assert_has_the_points(source):
    files = select(open_lidar(source), None).files
    z = np.concatenate([read_piece(file, 0).columns["z"] for file in files])
    np.testing.assert_array_equal(np.sort(z), np.sort(np.rint(POINTS["z"] * 1e4)))


@pytest.mark.parametrize("form", [*FORMS, "tiles", "tiles/", "tiles/*.LAZ", "**/tile_*", "tree"])
def test_a_public_bucket_needs_no_credentials(s3, form):
    assert_has_the_points(f"s3://public/my survey/{form}")


def test_a_private_bucket_takes_the_usual_variables(s3, monkeypatch):
    with pytest.raises(InputError, match=r"access is denied.*AWS_"):
        open_lidar("s3://private/my survey/whole.laz")
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    assert_has_the_points("s3://private/my survey/tiles/")


def test_a_prefix_lists_a_tree_and_not_its_nodes(s3):
    names = [cloud.location.name for cloud in list_clouds("s3://public")]
    tiles = ["tile_0_0.laz", "tile_1_0.laz"]
    assert names == ["cloud.copc.laz", "plain.las", *tiles, "ept.json", "whole.laz"]


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("s3://public/my survey/tile", "There is no .las or .laz file"),
        ("s3://public/absent.laz", "does not exist"),
        ("s3://absent/tiles/", "does not exist"),
    ],
)
def test_what_is_not_there(s3, address, message):
    with pytest.raises(InputError, match=message):
        open_lidar(address)


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_each_cloud_is_asked_unsigned_and_through_failures(survey, tmp_path, monkeypatch, scheme):
    """A plain web server stands for the cloud, so this shows nothing of listing or of signing."""
    monkeypatch.setattr(stores, "FIRST_PAUSE_S", 0.001)
    paths = []
    with serving(survey.parent, fails_every=5, before=paths.append) as site:
        isolate(monkeypatch, tmp_path, site.url)
        assert stores.bucket_settings(Address(scheme, "lidar", ""), os.environ) == {
            "skip_signature": True
        }
        assert_has_the_points(f"{scheme}://lidar/cloud.copc.laz")
    assert site.failed
    assert set(paths) == {"/lidar/cloud.copc.laz"}


def test_the_region_of_a_public_bucket_need_not_be_known():
    """This only makes the settings. Nothing is fetched."""
    settings = stores.bucket_settings(
        Address.parse("s3://lidar/a.laz"), {"AZURE_STORAGE_TOKEN": "x"}
    )
    assert settings["skip_signature"]
    assert settings["endpoint"] == "https://lidar.s3.amazonaws.com"
    assert (
        stores.bucket_settings(Address.parse("s3://lidar"), {"AWS_SKIP_SIGNATURE": "false"}) == {}
    )
