"""Reading a file over HTTP."""

import email.utils
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import requests

from cardrun.base.errors import Unavailable
from cardrun.store.remote import BLOCK, Access, Body, Transient, recorded_sha256, root_cause

_SIGNED = re.compile(r"(?i)(^|&)(sig|[\w-]*signature|authorization)=")


@contextmanager
def opened(url: str, access: Access) -> Iterator[Body]:
    try:
        with requests.get(
            url,
            stream=True,
            timeout=access.limits.stall_seconds,
            headers={"Accept-Encoding": "identity"},
            # requests drops it when a redirect leads to another host.
            auth=partial(_bearer, access) if _gets_token(url, access) else None,
        ) as response:
            _check_status(response)
            length = response.headers.get("Content-Length", "")
            size = int(length) if length.isdecimal() else None
            yield Body(response.iter_content(BLOCK), size, recorded_sha256(response.headers))
    except requests.exceptions.SSLError as error:
        if "CERTIFICATE" not in str(error).upper():
            raise Transient("the TLS connection broke") from None
        raise Unavailable("its TLS certificate is not trusted; see REQUESTS_CA_BUNDLE") from None
    except requests.exceptions.ChunkedEncodingError:
        raise Transient("the body was cut short") from None
    except (requests.ConnectionError, requests.Timeout) as error:
        raise Transient(root_cause(error, access.limits)) from None
    except (requests.RequestException, ValueError) as error:
        raise Unavailable(type(error).__name__) from None


def _gets_token(url: str, access: Access) -> bool:
    parts = urlsplit(url)
    # Object stores refuse a request that has a second credential.
    if not access.token or parts.username or _SIGNED.search(parts.query):
        return False
    if access.token_hosts:
        return parts.hostname in access.token_hosts or parts.netloc.lower() in access.token_hosts
    return not (access.public_url and url.startswith(access.public_url))


def _bearer(access: Access, request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers["Authorization"] = f"Bearer {access.token}"
    return request


def _check_status(response: requests.Response) -> None:
    status = f"HTTP {response.status_code} {response.reason or ''}".strip()
    if response.status_code in (408, 429) or response.status_code >= 500:
        pause = _retry_after(response.headers.get("Retry-After", ""))
        raise Transient(status + (f", retry after {pause:.0f} s" if pause else ""), pause)
    if response.status_code == 401:
        raise Unavailable(f"{status}; see CARDRUN_HTTP_TOKEN")
    if response.status_code != 200:
        raise Unavailable(status)


def _retry_after(header: str) -> float:
    if header.strip().isdecimal():
        return float(header)
    try:
        return max(0.0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    except (ValueError, OverflowError):
        return 0.0
