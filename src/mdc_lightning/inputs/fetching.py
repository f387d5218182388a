"""One attempt at one address, by ``requests`` or, for S3, ``botocore``. No error here repeats the address."""

import logging
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any

import requests
import urllib3

from mdc_lightning.errors import InputError, require

THREAD_NAME = "mdc-download"
CONNECT_SECONDS, SILENT_SECONDS = 10.0, 30.0
_MOST_REDIRECTS = 10
_PIECE_BYTES = 1 << 16
_PASSING = (408, 425, 429, 500, 502, 503, 504)
_LOGGERS = ("urllib3.connection", "urllib3.connectionpool", "urllib3.poolmanager", "urllib3.response")


class FetchError(Exception):
    """Why an attempt failed.

    Args:
        reason: In the user's terms.
        may_pass: Whether another attempt could do better.
        wait: The seconds that the server asks for.
    """

    def __init__(self, reason: str, may_pass: bool = False, wait: float = 0) -> None:
        super().__init__(reason)
        self.may_pass, self.wait = may_pass, wait


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not (record.threadName or "").startswith(THREAD_NAME)


class Client:
    """Keeps each thread's connections open from one photo to the next."""

    def __init__(self, needs_s3: bool) -> None:
        self._local, self._sessions = threading.local(), list[requests.Session]()
        self._s3 = _s3_client() if needs_s3 else None
        for name in _LOGGERS:  # They log whole addresses.
            logging.getLogger(name).addFilter(_is_not_ours)

    def close(self) -> None:
        for own in filter(None, [*self._sessions, self._s3]):
            own.close()

    def pieces(self, address: str) -> Generator[tuple[bytes, int], None, None]:
        """What comes from an address as soon as it comes, each time with the length that the server announced."""
        try:
            with closing(self._get(self._signed(address) if address[:3].lower() == "s3:" else address)) as reply:
                if reply.status_code != HTTPStatus.OK:
                    raise _refusal(reply)
                length = reply.headers.get("Content-Length", "")
                while piece := reply.raw.read1(_PIECE_BYTES, decode_content=True):
                    yield piece, int(length) if length.isdecimal() else 0
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise FetchError("the server did not answer in time", may_pass=True) from None
        except requests.TooManyRedirects:
            raise FetchError("too many redirects") from None
        except (requests.exceptions.SSLError, urllib3.exceptions.SSLError):
            raise FetchError("no secure connection; the server's certificate may not be trusted") from None
        except (requests.ConnectionError, urllib3.exceptions.ProtocolError):
            raise FetchError("the connection failed or broke off", may_pass=True) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, ValueError):
            raise FetchError("the address, or the server's reply, is malformed") from None

    def _get(self, address: str) -> requests.Response:
        if not hasattr(self._local, "session"):
            self._local.session = session = requests.Session()
            session.max_redirects = _MOST_REDIRECTS
            session.headers.update({"User-Agent": "mdc-lightning", "Accept-Encoding": "identity"})
            session.hooks["response"].append(_skip_body_of_redirect)
            self._sessions.append(session)
        return self._local.session.get(address, stream=True, timeout=(CONNECT_SECONDS, SILENT_SECONDS))

    def _signed(self, address: str) -> str:
        """An object's web address, so that the same limits hold for it."""
        assert self._s3 is not None
        bucket, _, key = address[len("s3://") :].partition("/")
        try:
            return self._s3.generate_presigned_url("get_object", Params={"Bucket": bucket, "Key": key})
        except Exception as error:  # Its message may quote the address.
            raise FetchError(f"the S3 address or credentials are unusable: {type(error).__name__}") from None


def _skip_body_of_redirect(reply: requests.Response, **_: Any) -> None:
    """``requests`` would read it whole, however long it is."""
    if reply.is_redirect:
        reply.close()


def _refusal(reply: requests.Response) -> FetchError:
    wait = 0.0
    with suppress(urllib3.exceptions.InvalidHeader, OverflowError, ValueError):
        wait = urllib3.Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    may_pass, reason = reply.status_code in _PASSING, f"the server answered {reply.status_code}"
    if reply.status_code in (301, 400) and (region := reply.headers.get("x-amz-bucket-region")):
        reason += f"; set AWS_DEFAULT_REGION to {region[:30]!r}"
    return FetchError(reason, may_pass, wait if may_pass else 0)


def _s3_client() -> Any:
    """With the credentials in the environment or under ``~/.aws``, or none. No metadata service is asked for any."""
    botocore = require("botocore", "s3")
    session, config = require("botocore.session", "s3").get_session(), require("botocore.config", "s3").Config
    try:
        chain = session.get_component("credential_provider")
        for provider in ("container-role", "iam-role"):
            chain.remove(provider)
        signature = "s3v4" if session.get_credentials() else botocore.UNSIGNED
        return session.create_client("s3", config=config(signature_version=signature, defaults_mode="standard"))
    except botocore.exceptions.BotoCoreError as error:
        raise InputError(f"Cannot use the AWS settings: {error}") from None
