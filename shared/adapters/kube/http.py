"""Sends requests to one API server, through the `kubernetes` package.

Answers are taken raw and decoded with msgspec, because the package's models would cost most of a
scan's time and memory.
"""

import inspect
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any

import msgspec
import urllib3
from kubernetes import client
from kubernetes.client.exceptions import ApiException

from shared.adapters.kube.access import Access
from shared.model.errors import Conflict, Denied, Forbidden, Gone, Refused, Throttled, Unavailable

TIMEOUT = 15.0
_WATCHES = 4
#: The API server words a denial like this. An unreachable webhook gives "failed calling webhook".
_DENIAL = re.compile(
    r"""(admission webhook "[^"]*" denied the request"""
    r"|ValidatingAdmissionPolicy '[^']*' (with binding '[^']*' )?denied request).*",
    re.DOTALL,
)
#: A denial by AKS's safeguards has their rule's name, its message in either spelling, or a link.
_SAFEGUARDS = re.compile("restrictednodeedits|labell?ing individual nodes|deployment-safeguards")

#: An ApiMethod is an unbound method of `Api`.
type ApiMethod = Callable[..., Any]


class Api(
    client.CoreV1Api,
    client.AppsV1Api,
    client.BatchV1Api,
    client.PolicyV1Api,
    client.StorageV1Api,
    client.CoordinationV1Api,
    client.AuthorizationV1Api,
):
    """Api joins the API groups that nodemend uses into one client."""


class StatusCause(msgspec.Struct):
    """A StatusCause is one reason that the API server gives for a refusal."""

    reason: str = ""
    message: str = ""


class Details(msgspec.Struct):
    """Details holds the causes in a Status."""

    causes: tuple[StatusCause, ...] = ()


class Status(msgspec.Struct):
    """A Status is the body of the API server's refusal."""

    message: str = ""
    code: int = 0
    details: Details = msgspec.field(default_factory=Details)


class Refusal(msgspec.Struct):
    """A Refusal is any answer of the API server but a success."""

    code: int
    status: Status
    retry_after: int

    @property
    def denial(self) -> str | None:
        """Returns admission control's own words, if it is what refused the request."""
        message = self.status.message
        if found := _DENIAL.search(message):
            return found[0]
        # Built-in admission, such as Pod Security, answers 403 too. Authorization names the user.
        _, forbidden, why = message.partition(" is forbidden: ")
        return message if self.code == 403 and forbidden and not why.startswith("User ") else None

    def error(self) -> Unavailable:
        """Returns the error to raise for this refusal, with the fix if a person can make one."""
        if self.denial:
            by_aks = _SAFEGUARDS.search(self.denial)
            who = "AKS's deployment safeguards" if by_aks else "The cluster's admission rules"
            return Denied(f"{who} do not allow it: {self.denial}")
        message = f"The API server answered {self.code}: {self.status.message}"
        if self.code in (401, 403):
            fix = "Run `azd provision` to apply nodemend's ClusterRole, then `nodemend doctor`."
            return Forbidden(f"{message}.", fix)
        if self.code == 429:
            return Throttled(message, timedelta(seconds=self.retry_after))
        errors = {404: Gone, 410: Gone, 409: Conflict, 400: Refused, 422: Refused}
        return errors.get(self.code, Unavailable)(message)


def _refusal(error: ApiException) -> Refusal:
    body, seconds = error.body or "", (error.headers or {}).get("Retry-After", "")
    try:
        status = msgspec.json.decode(body, type=Status)
    except msgspec.DecodeError:  # priority and fairness answers in plain text
        status = Status(body[:300])
    return Refusal(error.status, status, int(seconds) if seconds.isdecimal() else 0)


@contextmanager
def parsing() -> Iterator[None]:
    """Turns an answer that cannot be decoded into Unavailable."""
    try:
        yield
    except msgspec.DecodeError as error:
        raise Unavailable(f"The API server's answer cannot be read: {error}") from error


@contextmanager
def _reading() -> Iterator[None]:
    """Turns an answer that breaks off into Unavailable."""
    try:
        yield
    except urllib3.exceptions.HTTPError as error:
        raise Unavailable(f"The API server's answer broke off: {error}") from error


class KubeHttp:
    """A KubeHttp holds the connections to one API server.

    Each of its calls takes a method of `Api`, that method's arguments, and perhaps a `timeout` in
    seconds.
    """

    def __init__(self, access: Callable[[], Access], connections: int) -> None:
        self._fetch_access = access
        self._connections = connections + _WATCHES
        # Under load, a TLS handshake for each call would cost more than waiting for a connection.
        self._free = threading.Semaphore(connections)
        self._lock = threading.Lock()
        self._api: Api | None = None

    def attempt(self, request: ApiMethod, *args: object, **options: Any) -> bytes | Refusal:
        """Returns the answer's body or the refusal, after waiting for a free connection."""
        if not self._free.acquire(timeout=options.get("timeout", TIMEOUT)):
            raise Unavailable(
                "This call was not sent: the API server has not answered earlier ones."
            )
        try:
            answer = self.send(request, *args, **options)
            with _reading():
                return answer if isinstance(answer, Refusal) else answer.data
        finally:
            self._free.release()

    def call(self, request: ApiMethod, *args: object, **options: Any) -> bytes:
        """Returns the answer's body. Raises if the API server refuses."""
        if isinstance(answer := self.attempt(request, *args, **options), Refusal):
            raise answer.error()
        return answer

    def read[T](self, model: type[T], request: ApiMethod, *args: object, **options: Any) -> T:
        """Returns the answer, decoded as this model. Raises if the API server refuses."""
        with parsing():
            return msgspec.json.decode(self.call(request, *args, **options), type=model)

    def lines(self, request: ApiMethod, *args: object, **options: Any) -> Iterator[bytes]:
        """Yields the lines of a watch as they come."""
        if isinstance(answer := self.send(request, *args, **options), Refusal):
            raise answer.error()
        with closing(answer), _reading():
            yield from answer

    def send(
        self, request: ApiMethod, *args: object, timeout: float = TIMEOUT, **options: object
    ) -> urllib3.BaseHTTPResponse | Refusal:
        """Sends the request, and returns the unread answer.

        Only a 401 is tried again, with a fresh credential.
        """
        options |= {"_preload_content": False, "_request_timeout": (min(5, timeout), timeout)}
        answer = self._send(request, args, options)
        if isinstance(answer, Refusal) and answer.code == 401:
            self._api = None
            return self._send(request, args, options)
        return answer

    def _send(
        self, request: ApiMethod, args: tuple[object, ...], options: dict[str, object]
    ) -> urllib3.BaseHTTPResponse | Refusal:
        api = self.connect()
        server = api.api_client.configuration.host
        try:
            # The package's wrapper would turn each body into a model, only to turn it back.
            answer: urllib3.BaseHTTPResponse = inspect.unwrap(request)(api, *args, **options)
        except ApiException as error:
            if error.status:
                return _refusal(error)
            self._api = None  # the cluster's certificates may have been rotated
            raise Unavailable(
                f"TLS to {server} failed with the CA that ARM gave: {error.__context__}. "
                "`az aks rotate-certs` renews an old cluster's certificates."
            ) from error
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.NewConnectionError):
                self._api = None  # or the cluster was made anew, at another address
            raise Unavailable(f"{server} did not answer: {error}") from error
        return answer

    def connect(self) -> Api:
        """Returns the client, and first makes one if there is none or the last was dropped."""
        with self._lock:
            self._api = api = self._api or _api(self._fetch_access(), self._connections)
            return api


def _api(access: Access, connections: int) -> Api:
    """Returns a client that trusts only the cluster's CA, and gets a token for each request."""
    if not access.authority:  # the machine's own CAs would be trusted instead
        raise Unavailable(f"ARM gave no CA for {access.server}.")

    def renew(own: client.Configuration) -> None:
        own.api_key["BearerToken"] = access.token()

    settings = client.Configuration(
        host=access.server.rstrip("/"),
        ca_cert_data=access.authority,
        api_key={"BearerToken": ""},
        api_key_prefix={"BearerToken": "Bearer"},
    )
    settings.refresh_api_key_hook = renew  # type: ignore[assignment]
    settings.retries = False  # and no redirect is followed, which would take the token along
    settings.proxy = ""
    settings.connection_pool_maxsize = connections
    # Azure's load balancers drop an idle connection without a word after four minutes.
    settings.keep_alive = True
    api_client = client.ApiClient(settings)
    api_client.user_agent = "nodemend"
    return Api(api_client)
