"""Reading a file over HTTP."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from cardrun.base.errors import Unavailable
from cardrun.store.remote import BLOCK_SIZE, Access, Body, TransientError, root_cause

_SIGNATURE_PARAMETER = re.compile(r"(^|&)(sig|[\w-]*signature|authorization)=", re.IGNORECASE)
# Amazon calls this header x-amz-meta-sha256, and other services put their own word for "amz".
_CHECKSUM_HEADER = re.compile(r"x-\w+-meta-sha256", re.IGNORECASE)
_MAY_WANT_TOKEN = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
_SHA256 = re.compile(r"[0-9a-fA-F]{64}")


@contextmanager
def open_url(url: str, access: Access) -> Iterator[Body]:
    """Start a download. An error's message is only the cause, without the URL."""
    try:
        with _request(url, access) as response:
            _check_status(response, access)

            length = response.headers.get("Content-Length", "")
            yield Body(
                blocks=response.iter_content(BLOCK_SIZE),
                size=int(length) if length.isdecimal() else None,
                sha256=_recorded_sha256(response.headers),
            )
    except (requests.RequestException, ValueError) as error:
        # The cause is hidden even from --debug. Its text may hold the token, or the URL's query
        # without a scheme, and `redact` would find neither.
        raise _translate(error, access) from None


def _request(url: str, access: Access) -> requests.Response:
    # When the token is given as `auth`, requests drops it if a redirect leads to another host.
    auth = partial(_add_token, access) if _gets_token(url, access) else None
    return requests.get(
        url,
        stream=True,
        timeout=access.limits.stall_seconds,
        headers={"Accept-Encoding": "identity"},
        auth=auth,
    )


def _gets_token(url: str, access: Access) -> bool:
    if not access.token:
        return False

    # Object stores refuse a request that has a second credential.
    parts = urlsplit(url)
    if parts.username or _SIGNATURE_PARAMETER.search(parts.query):
        return False

    is_named = parts.hostname in access.token_hosts or parts.netloc.lower() in access.token_hosts
    return is_named and (parts.scheme == "https" or _stays_on_host(url))


def _stays_on_host(url: str) -> bool:
    if requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url)):
        return False

    host = urlsplit(url).hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _add_token(access: Access, request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers["Authorization"] = f"Bearer {access.token}"
    return request


def _check_status(response: requests.Response, access: Access) -> None:
    code = response.status_code
    if code == HTTPStatus.OK:
        return

    status = f"HTTP {code} {response.reason or ''}".strip()
    is_token_withheld = access.token and "Authorization" not in response.request.headers
    if code in _MAY_WANT_TOKEN and is_token_withheld:
        raise Unavailable(
            f"{status}; CARDRUN_HTTP_TOKEN goes only to the hosts in CARDRUN_HTTP_TOKEN_HOSTS, and "
            "only over https"
        )
    if code == HTTPStatus.UNAUTHORIZED:
        raise Unavailable(f"{status}; see CARDRUN_HTTP_TOKEN")

    is_server_error = code >= HTTPStatus.INTERNAL_SERVER_ERROR
    if is_server_error or code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS):
        pause = _parse_retry_after(response.headers.get("Retry-After", ""))
        if pause:
            status += f", retry after {pause:.0f} s"
        raise TransientError(status, pause)

    raise Unavailable(status)


def _parse_retry_after(header: str) -> float:
    try:
        return Retry().parse_retry_after(header)
    except InvalidHeader:
        return 0.0


def _recorded_sha256(headers: Mapping[str, str]) -> str | None:
    """Find the checksum that an S3 store's objects carry, which plain HTTP shows too."""
    for name, value in headers.items():
        if _CHECKSUM_HEADER.fullmatch(name):
            return value.lower() if _SHA256.fullmatch(value) else None
    return None


def _translate(error: Exception, access: Access) -> Exception:
    """Turn an error of requests into one that says whether to try again."""
    if isinstance(error, requests.exceptions.SSLError):
        if "CERTIFICATE" in str(error).upper():
            return Unavailable("its TLS certificate is not trusted; see REQUESTS_CA_BUNDLE")
        return TransientError("the TLS connection broke")

    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return TransientError("the body was cut short")
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return TransientError(root_cause(error, access.limits))
    return Unavailable(type(error).__name__)
