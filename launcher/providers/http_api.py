"""What the clouds' HTTP clients share: the key, the retries, and errors that hold no secret."""

import abc
from collections.abc import Iterable, Mapping
from typing import Any

import requests
import tenacity

from agent import USER_AGENT
from agent.core.clock import Clock
from agent.core.masking import Masker
from launcher.base.errors import ProviderError

TIMEOUT_S = (10, 60)
ATTEMPTS = 5
RATE_LIMITED_ATTEMPTS = 20
MAX_PAGES = 1000


class ApiError(ProviderError):
    def __init__(
        self, message: str, status: int = 0, code: str = "", retry_after_s: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status  # 0 when no usable reply came
        self.code = code
        self.retry_after_s = retry_after_s  # set when the call had no effect and may be repeated

    @property
    def is_uncertain(self) -> bool:
        return self.status in (0, 408) or self.status >= 500


class HttpApi(abc.ABC):
    def __init__(self, origin: str, root: str, key: str, clock: Clock) -> None:
        self.origin, self.key, self._root, self._clock = origin, key, root, clock
        self.bearer = key  # what calls carry, which a cloud may swap for a session's key
        self._session = requests.Session()
        self._session.mount(origin, requests.adapters.HTTPAdapter(pool_maxsize=64))
        self._session.headers["User-Agent"] = USER_AGENT
        self._session.auth = self._authorise  # also keeps ~/.netrc from replacing the header

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        secrets: Iterable[str] = (),
        creates: bool = False,
    ) -> Any:
        """Returns the reply's JSON, after retrying failures that may pass. Raises ApiError.

        A call that `creates` something is repeated only after a 429, since after any other
        failure it may have taken effect. `secrets` are masked in the error's message.
        """
        masker = Masker([self.key, *secrets])

        def should_retry(state: tenacity.RetryCallState) -> bool:
            if (error := _error_of(state)) and error.retry_after_s is not None:
                return state.attempt_number < RATE_LIMITED_ATTEMPTS
            repeatable = error is not None and error.is_uncertain and not creates
            return repeatable and state.attempt_number < ATTEMPTS

        retrying = tenacity.Retrying(retry=should_retry, wait=_pause_s, sleep=self._clock.sleep)
        return retrying(self._send, method, path, body, params, masker)

    @abc.abstractmethod
    def _refusal(self, reply: requests.Response, what: str, masker: Masker) -> ApiError: ...

    def _send(
        self, method: str, path: str, body: object, params: Mapping[str, str] | None, masker: Masker
    ) -> Any:
        url = f"{self.origin}{self._root}{path}"
        try:
            reply = self._session.request(method, url, params=params, json=body, timeout=TIMEOUT_S)
            if reply.ok:
                return None if reply.status_code == 204 else reply.json()
        except requests.RequestException as error:
            raise ApiError(
                f"No usable reply from {self.origin} ({type(error).__name__}). Check the network."
            ) from None
        raise self._refusal(reply, f"{method} {path}", masker)

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.bearer}"
        return request


def _error_of(state: tenacity.RetryCallState) -> ApiError | None:
    error = state.outcome.exception() if state.outcome else None
    return error if isinstance(error, ApiError) else None


def _pause_s(state: tenacity.RetryCallState) -> float:
    error = _error_of(state)
    if error and error.retry_after_s is not None:
        return error.retry_after_s
    return 0.1 * 2.0**state.attempt_number
