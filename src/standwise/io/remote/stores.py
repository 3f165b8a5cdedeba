"""Connect to a web server or a bucket. A *store* is obstore's client for one of them.

Credentials come from the environment variables that obstore reads. If there are none, requests are
sent unsigned, as public buckets need. obstore would instead ask the cloud's metadata service, and
wait for it on any computer that is not in that cloud.
"""

import base64
import os
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_to_bytes

from standwise.io.remote.address import Address

MAX_RETRIES = 8
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.1, 10.0
"""The pause before a retry is random, and grows from the first of these towards the second."""
MAX_SILENCE_S = 30.0
"""A request fails if the server does not connect, or sends nothing, for this long."""
MAX_RETRYING_S = 120.0
MAX_REQUEST_S = 1800.0
"""No retry begins after the first of these, and no request may last longer than the second."""

VARIABLE_PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_SAS_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_FEDERATED_TOKEN_FILE",
    "AZURE_USE_AZURE_CLI",
)
"""If any of these is set, the requests to that cloud are signed."""
S3_PLACE_VARIABLES = (
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
)


def store_of(address: Address) -> tuple[Any, str]:
    """Return the store that serves an address, and the key of the file within that store."""
    if address.is_in_bucket:
        prefix = VARIABLE_PREFIXES[address.scheme]
        variables = tuple(item for item in os.environ.items() if item[0].startswith(prefix))
        return _bucket_store(replace(address, path=""), variables), address.key
    # obstore would escape a key anew, which could spoil a signature. It leaves a store's own path.
    if "%" in address.path or "//" in address.path or address.path.endswith("/"):
        return _web_store(address), ""
    return _web_store(replace(address, path="")), address.key


def bucket_settings(bucket: Address, variables: Mapping[str, str]) -> dict[str, Any]:
    """Return the settings that a bucket needs beyond those in the environment's variables.

    >>> bucket_settings(Address.parse("s3://lidar"), {"AWS_ACCESS_KEY_ID": "key"})
    {}
    >>> bucket_settings(Address.parse("s3://lidar"), {"AWS_REGION": "us-west-2"})
    {'skip_signature': True}
    """
    prefix = VARIABLE_PREFIXES[bucket.scheme]
    names = {name for name, value in variables.items() if value and name.startswith(prefix)}
    if names & {*CREDENTIAL_VARIABLES, f"{prefix}SKIP_SIGNATURE"}:
        return {}
    settings: dict[str, Any] = {"skip_signature": True}
    if bucket.scheme == "s3" and names.isdisjoint(S3_PLACE_VARIABLES) and "." not in bucket.host:
        # This name leads to the bucket's region, which unsigned requests need not know. A dot in
        # the bucket's name would not match the certificate.
        settings["endpoint"] = f"https://{bucket.host}.s3.amazonaws.com"
        settings["virtual_hosted_style_request"] = True
    return settings


@lru_cache(32)
def _bucket_store(bucket: Address, variables: tuple[tuple[str, str], ...]) -> Any:
    from obstore.store import from_url

    return from_url(str(bucket), **bucket_settings(bucket, dict(variables)), **_patience())


@lru_cache(64)
def _web_store(root: Address) -> Any:
    from obstore.store import HTTPStore

    options = _patience()
    if root.login:
        user, _, password = root.login.partition(":")
        token = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        options["client_options"]["default_headers"] = {"Authorization": f"Basic {token}"}
    return HTTPStore(f"{root}?{root.query}" if root.query else str(root), **options)


def _patience() -> dict[str, Any]:
    """Return the timeouts and the limits of retrying, as arguments of any store."""
    return {
        "client_options": {
            "allow_http": True,  # It is used only if the address or the endpoint asks for it.
            "connect_timeout": timedelta(seconds=MAX_SILENCE_S),
            "read_timeout": timedelta(seconds=MAX_SILENCE_S),
            "timeout": timedelta(seconds=MAX_REQUEST_S),
        },
        "retry_config": {
            "max_retries": MAX_RETRIES,
            "retry_timeout": timedelta(seconds=MAX_RETRYING_S),
            "backoff": {
                "init_backoff": timedelta(seconds=FIRST_PAUSE_S),
                "max_backoff": timedelta(seconds=LONGEST_PAUSE_S),
                "base": 3,
            },
        },
    }
