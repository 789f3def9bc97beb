"""S3 and S3-compatible services, through boto3."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.hashing import sha256_of
from cardrun.base.text import redact
from cardrun.store.remote import (
    ATTEMPTS,
    BLOCK_SIZE,
    BYTES_PER_MIB,
    REGION_VARIABLES,
    Access,
    Body,
    TransientError,
    root_cause,
)

try:
    import boto3
    from boto3.exceptions import Boto3Error
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions
    from botocore.config import Config
except ImportError as error:
    raise Unavailable(
        "s3:// needs boto3. Install cardrun with its extra 's3', or run: pip install boto3"
    ) from error

_PART_SIZE = 16 * BYTES_PER_MIB
_UPLOAD_THREADS = 8
_KEY_VARIABLES = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_CONFLICT_PAUSE_SECONDS = 0.2
_SIGNED_REGION = re.compile(rb"Credential=[^,]*/\d{8}/(?P<region>[^/]+)/s3/")
_AWS_ENDPOINT = re.compile(r"https://s3([.-][a-z0-9-]+)?\.amazonaws\.com")
# Threads may share a client, but must not create one at the same time.
_connect_lock = threading.Lock()


class _RequestFailed(Unavailable):
    """The message is only the cause. The caller says what could not be done."""


@dataclass(frozen=True)
class S3Store:
    # This is s3://bucket/prefix, without a slash at the end.
    location: str
    access: Access

    def below(self, prefix: str) -> "S3Store":
        return S3Store(location=self.url(prefix), access=self.access)

    def put(self, key: str, file: Path, *, replace: bool = True) -> str:
        url = self.url(key)
        prefix = key.rpartition("/")[0]

        with self._client("written") as client:
            if replace:
                _upload(client, url, file)
            elif key not in self.keys(prefix):
                # We look first, because some services ignore the condition in the request.
                _upload_if_absent(client, url, file)
        return url

    def url(self, key: str) -> str:
        return f"{self.location}/{key}"

    def keys(self, prefix: str) -> list[str]:
        bucket, store_path = _split_url(self.url(""))

        objects = []
        with self._client("read") as client:
            paginator = client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=bucket, Prefix=f"{store_path}{prefix}/"):
                objects += page.get("Contents", [])

        objects.sort(key=lambda entry: entry["LastModified"], reverse=True)
        paths = [entry["Key"] for entry in objects]
        # Some tools make empty objects that stand for folders.
        return [path.removeprefix(store_path) for path in paths if not path.endswith("/")]

    @contextmanager
    def _client(self, verb: str) -> Iterator[Any]:
        try:
            with _open_client(self.access) as client:
                yield client
        except _RequestFailed as cause:
            raise Unavailable(f"The store {self.location} cannot be {verb}: {cause}.") from cause


@contextmanager
def open_url(url: str, access: Access) -> Iterator[Body]:
    """Start a download. An error's message is only the cause, without the URL."""
    bucket, path = _split_url(url)
    with _open_client(access) as client:
        response = client.get_object(Bucket=bucket, Key=path)
        metadata = {name.lower(): value for name, value in response["Metadata"].items()}

        try:
            with closing(response["Body"]) as stream:
                yield Body(
                    blocks=stream.iter_chunks(BLOCK_SIZE),
                    size=response.get("ContentLength"),
                    sha256=metadata.get("sha256"),
                )
        except exceptions.BotoCoreError as error:
            # boto3 repeats a request, but not the reading of its response.
            raise TransientError("the body was cut short") from error


def signed(url: str, access: Access, seconds: int) -> str:
    """Make an HTTP URL with which anybody can read an object for a while."""
    bucket, path = _split_url(url)
    try:
        with _open_client(access) as client:
            # Signing alone would not notice that the object is missing, or in another region.
            access = replace(access, region=_accepted_region(client, bucket, path))

            # Otherwise boto3 names AWS's global host, which does not serve every region.
            is_aws = _AWS_ENDPOINT.fullmatch(client.meta.endpoint_url)
            if is_aws and not (client.meta.config.s3 or {}).get("addressing_style"):
                access = replace(access, addressing="virtual")

        with _open_client(access) as client:
            signed_url: str = client.generate_presigned_url(
                "get_object", Params={"Bucket": bucket, "Key": path}, ExpiresIn=seconds
            )
    except _RequestFailed as cause:
        raise Unavailable(f"{redact(url)} cannot be signed: {cause}.") from cause
    return signed_url


def _accepted_region(client: Any, bucket: str, path: str) -> str:
    """Look an object up, and tell the region. boto3 follows redirects, but does not say where."""
    regions: list[str] = [client.meta.region_name]

    def note_region(request: Any, **_: object) -> None:
        if match := _SIGNED_REGION.search(request.headers.get("Authorization", b"")):
            regions.append(match["region"].decode())

    client.meta.events.register("before-send.s3.HeadObject", note_region)
    try:
        client.head_object(Bucket=bucket, Key=path)
    finally:
        client.meta.events.unregister("before-send.s3.HeadObject", note_region)
    return regions[-1]


def _split_url(url: str) -> tuple[str, str]:
    """Return the bucket and the path in it. The path is literal, as it is for the aws command."""
    bucket, _, path = url.partition("://")[2].partition("/")
    return bucket, path


def _upload(client: Any, url: str, file: Path) -> None:
    """Upload in parts. The object appears only once its last part has arrived."""
    bucket, path = _split_url(url)
    metadata = {"sha256": sha256_of(file)}
    config = TransferConfig(
        multipart_threshold=_PART_SIZE,
        multipart_chunksize=_PART_SIZE,
        max_concurrency=_UPLOAD_THREADS,
        use_threads=file.stat().st_size > _PART_SIZE,
    )
    arguments: dict[str, object] = {"Metadata": metadata}
    if path.endswith(".html"):
        # pip reads a page only with this type.
        arguments |= {"ContentType": "text/html", "CacheControl": "no-cache"}
    client.upload_file(str(file), bucket, path, ExtraArgs=arguments, Config=config)


def _upload_if_absent(client: Any, url: str, file: Path) -> None:
    bucket, path = _split_url(url)
    metadata = {"sha256": sha256_of(file)}
    request = {"Bucket": bucket, "Key": path, "Body": file.read_bytes(), "Metadata": metadata}

    for attempt in range(1, ATTEMPTS + 1):
        try:
            client.put_object(**request, IfNoneMatch="*")
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")
            # Another request for this key was under way, and may yet have failed.
            if code == "ConditionalRequestConflict" and attempt < ATTEMPTS:
                time.sleep(_CONFLICT_PAUSE_SECONDS * attempt)
                continue

            if code == "NotImplemented":
                client.put_object(**request)
            elif code != "PreconditionFailed":
                raise
        return


@contextmanager
def _open_client(access: Access) -> Iterator[Any]:
    """Yield a client, and turn the errors of its requests into _RequestFailed."""
    client = None
    try:
        with _connect_lock:
            client = _connect(access)
        yield client
    except (exceptions.BotoCoreError, exceptions.ClientError, Boto3Error) as error:
        raise _RequestFailed(_describe_error(error, client, access)) from error


@cache
def _connect(access: Access) -> Any:
    config = Config(
        signature_version="s3v4",
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        connect_timeout=access.limits.stall_seconds,
        read_timeout=access.limits.stall_seconds,
        # Many services refuse the checksums that boto3 would add. Ours is in the metadata.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        region_name=access.region,
        s3={"addressing_style": access.addressing} if access.addressing else None,
    )
    try:
        return boto3.Session().client("s3", endpoint_url=access.endpoint, config=config)
    except exceptions.InvalidRegionError:
        raise UsageError(
            f"The S3 region is not valid. Check {' and '.join(REGION_VARIABLES)}."
        ) from None
    except ValueError:
        # The cause repeats the endpoint, and `redact` finds a password only in a proper URL.
        raise UsageError("The S3 endpoint is no URL. Check AWS_ENDPOINT_URL.") from None


def _describe_error(error: BaseException, client: Any, access: Access) -> str:
    # A failed upload wraps the error of the request that failed.
    if isinstance(error, Boto3Error) and error.__context__:
        error = error.__context__

    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return f"there are no keys. Set {_KEY_VARIABLES}"

    if isinstance(error, exceptions.ClientError):
        return _describe_refusal(error.response)

    if client and isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error).upper():
            return "its TLS certificate is not trusted; see AWS_CA_BUNDLE"
        endpoint = redact(client.meta.endpoint_url)
        return f"{root_cause(error, access.limits)} at {endpoint} (tried {ATTEMPTS} times)"

    one_line = " ".join(str(error).split())
    return redact(one_line).rstrip(".")


def _describe_refusal(response: dict[str, Any]) -> str:
    status = response["ResponseMetadata"]["HTTPStatusCode"]
    code = response["Error"].get("Code") or status
    message = response["Error"].get("Message", "").rstrip(".")

    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"{code} ({message}). Check {_KEY_VARIABLES}, and the bucket's policy"
    return f"{code} ({message})"
