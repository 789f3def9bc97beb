"""S3 and its clones, through boto3."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from cardrun.base.errors import Unavailable, UsageError
from cardrun.base.hashing import sha256_of
from cardrun.base.text import redact
from cardrun.store.remote import ATTEMPTS, BLOCK, Access, Body, Transient, root_cause

try:
    import boto3
    from boto3.exceptions import Boto3Error
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions
    from botocore.config import Config
except ImportError:
    raise Unavailable(
        "s3:// needs boto3. Install cardrun with its extra 's3', or run: pip install boto3"
    ) from None

_PART = 16 << 20
_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_ALREADY_THERE = ("PreconditionFailed", "ConditionalRequestConflict")
_making = threading.Lock()


@dataclass(frozen=True)
class S3Store:
    location: str
    access: Access

    def below(self, prefix: str) -> "S3Store":
        return replace(self, location=self.url(prefix))

    def put(self, key: str, file: Path, *, replace: bool = True) -> str:
        bucket, name = _split(url := self.url(key))
        metadata = {"sha256": sha256_of(file)}
        with self._explained("written") as client:
            if replace:
                # An object appears only once its last part has come.
                how = TransferConfig(_PART, 8, _PART, use_threads=file.stat().st_size > _PART)
                client.upload_file(str(file), bucket, name, {"Metadata": metadata}, Config=how)
            elif key not in self.keys(key.rpartition("/")[0]):  # Some clones ignore conditions.
                _put_first(
                    client, Bucket=bucket, Key=name, Body=file.read_bytes(), Metadata=metadata
                )
        return url

    def url(self, key: str) -> str:
        return f"{self.location}/{key}"

    def keys(self, prefix: str) -> list[str]:
        (bucket, name), top = _split(self.url(f"{prefix}/")), _split(self.url(""))[1]
        with self._explained("read") as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=name)
            found = [each for page in pages for each in page.get("Contents", ())]
        found.sort(key=lambda each: each["LastModified"], reverse=True)
        return [each["Key"].removeprefix(top) for each in found if not each["Key"].endswith("/")]

    @contextmanager
    def _explained(self, verb: str) -> Iterator[Any]:
        try:
            with _client(self.access) as client:
                yield client
        except _Refused as cause:
            raise Unavailable(f"The store {self.location} cannot be {verb}: {cause}.") from None


@contextmanager
def opened(url: str, access: Access) -> Iterator[Body]:
    bucket, key = _split(url)
    with _client(access) as client:
        answer = client.get_object(Bucket=bucket, Key=key)
        metadata = {name.lower(): text for name, text in answer["Metadata"].items()}
        try:
            with closing(answer["Body"]) as stream:
                yield Body(
                    stream.iter_chunks(BLOCK), answer.get("ContentLength"), metadata.get("sha256")
                )
        except exceptions.BotoCoreError:
            # boto3 repeats a request, but not the reading of its answer.
            raise Transient("the body was cut short") from None


def signed(url: str, access: Access, seconds: int) -> str:
    bucket, key = _split(url)
    try:
        with _client(access) as client:
            client.head_object(Bucket=bucket, Key=key)
            return str(
                client.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key}, seconds)
            )
    except _Refused as cause:
        raise Unavailable(f"{redact(url)} cannot be signed: {cause}.") from None


class _Refused(Unavailable):
    """The cause alone, to end a sentence."""


@contextmanager
def _client(access: Access) -> Iterator[Any]:
    client = None
    try:
        with _making:
            client = _connect(access)
        yield client
    except (exceptions.BotoCoreError, exceptions.ClientError, Boto3Error) as error:
        raise _Refused(_cause(error, client, access)) from None


@cache
def _connect(access: Access) -> Any:
    config = Config(
        signature_version="s3v4",
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        connect_timeout=access.limits.stall_seconds,
        read_timeout=access.limits.stall_seconds,
        # Many clones refuse the checksums that boto3 would add. Ours is in the metadata.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        return boto3.Session().client("s3", endpoint_url=access.endpoint, config=config)
    except ValueError:
        raise UsageError("The S3 endpoint is no URL. Check AWS_ENDPOINT_URL.") from None


def _put_first(client: Any, **request: object) -> None:
    try:
        client.put_object(**request, IfNoneMatch="*")
    except exceptions.ClientError as error:
        if (code := error.response["Error"].get("Code")) == "NotImplemented":
            client.put_object(**request)
        elif code not in _ALREADY_THERE:
            raise


def _cause(error: BaseException, client: Any, access: Access) -> str:
    if isinstance(error, Boto3Error) and error.__context__:
        error = error.__context__
    if isinstance(error, exceptions.NoCredentialsError | exceptions.PartialCredentialsError):
        return f"there are no keys. Set {_KEYS}"
    if isinstance(error, exceptions.ClientError):
        said, status = error.response["Error"], error.response["ResponseMetadata"]["HTTPStatusCode"]
        advice = f". Check {_KEYS}, and the bucket's policy" if status in (401, 403) else ""
        return f"{said.get('Code') or status} ({said.get('Message', '').rstrip('.')}){advice}"
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError) and client:
        if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error).upper():
            return "its TLS certificate is not trusted; see AWS_CA_BUNDLE"
        where = redact(client.meta.endpoint_url)
        return f"{root_cause(error, access.limits)} at {where} (tried {ATTEMPTS} times)"
    return redact(" ".join(str(error).split())).rstrip(".")


def _split(url: str) -> tuple[str, str]:
    """A key is literal, as it is for the aws command."""
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key
