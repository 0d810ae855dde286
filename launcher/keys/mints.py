"""The ways in which stores make a narrow, temporary key from the user's own."""

import base64
import hashlib
import hmac
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Protocol
from urllib.parse import urlsplit

from agent.core.clock import Clock
from agent.core.errors import MayflyError
from agent.core.records.pod_key import Access, Key
from agent.core.store.address import StoreAddress
from launcher.keys.policy import MAX_POLICY_CHARACTERS, divided, policy_text
from launcher.project.project import Project
from launcher.project.store_location import is_aws, is_r2

MINTING_AT_ONCE = 8
TIMEOUT_S = 10
_CANNOT_MINT = (".runpod.io", ".backblazeb2.com")


class CannotMintError(MayflyError):
    """The message is a sentence or two: why not, and what would help."""


class Mint(Protocol):
    longest: timedelta

    def mint(self, access: Access, pod_run_id: str) -> tuple[list[Key], datetime]:
        """Keys that together give this access for as long as can be, and when the first expires."""


def mint_of(project: Project, clock: Clock) -> Mint:
    """Asks nobody. CannotMintError if the store, or the user's key, is known to mint nothing."""
    address = project.address
    host = urlsplit(address.endpoint).hostname or ""
    if project.location.volume or host.endswith(_CANNOT_MINT) or not address.is_s3:
        raise CannotMintError("This store mints no narrower key, as AWS S3, R2 and MinIO do.")
    if address.session_token:
        raise CannotMintError("Temporary keys mint no narrower key, as a user's own keys do.")
    if is_r2(address.endpoint):
        return R2Mint(address, clock)
    if is_aws(address.endpoint):
        return AwsMint(address, project.variable("AWS_ENDPOINT_URL_STS"))
    return MinioMint(address, address.endpoint)


class _StsError(CannotMintError):
    def __init__(self, call: str, code: str, advice: str) -> None:
        super().__init__(f"{call} failed ({code}). {advice}")
        self.code = code


class _StsMint:
    def __init__(self, address: StoreAddress, endpoint: str) -> None:
        self._address, self._endpoint = address, endpoint

    @cached_property
    def _client(self) -> Any:
        import botocore.session
        from botocore.config import Config

        address = self._address
        # The keys are passed in, so an AWS profile that the environment names is ignored.
        return botocore.session.Session({"profile": (None, None, None, None)}).create_client(
            "sts",
            address.region or "us-east-1",
            endpoint_url=self._endpoint or None,
            verify=address.ca_bundle or None,
            aws_access_key_id=address.access_key,
            aws_secret_access_key=address.secret_key,
            config=Config(  # type: ignore[call-arg]  # the stubs lack the last one
                connect_timeout=TIMEOUT_S,
                read_timeout=TIMEOUT_S,
                retries={"total_max_attempts": 3, "mode": "standard"},
                ignore_configured_endpoint_urls=True,
            ),
        )

    def _mint(
        self, access: Access, most: int, ask: Callable[..., Any], advice: str, partition: str = ""
    ) -> tuple[list[Key], datetime]:
        from botocore.exceptions import ClientError

        def policy(part: Access) -> str:
            return policy_text(part, self._address, partition)

        def one(part: Access) -> tuple[Key, datetime]:
            call = "GetFederationToken" if partition else "AssumeRole"
            try:
                got = ask(Policy=policy(part))["Credentials"]
                key = Key(part, got["AccessKeyId"], got["SecretAccessKey"], got["SessionToken"])
                return key, got["Expiration"]
            except ClientError as error:  # its message can quote the access key
                status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
                code = error.response.get("Error", {}).get("Code") or str(status)
                raise _StsError(call, code, advice) from None
            except Exception as error:  # a store that has no STS may answer anything
                raise _StsError(call, type(error).__name__, advice) from None

        first, *others = divided(access, lambda part: len(policy(part)) <= most)
        minted = [one(first)]
        with ThreadPoolExecutor(MINTING_AT_ONCE) as pool:
            minted += pool.map(one, others)
        return [key for key, _ in minted], min(expires_at for _, expires_at in minted)


class AwsMint(_StsMint):
    longest = timedelta(hours=36)

    def mint(self, access: Access, pod_run_id: str) -> tuple[list[Key], datetime]:
        def ask(**policy: str) -> Any:
            seconds = int(self.longest.total_seconds())
            name = f"mayfly-{pod_run_id[:15]}-{pod_run_id[-6:]}"  # at most 32 characters
            return self._client.get_federation_token(Name=name, DurationSeconds=seconds, **policy)

        advice = "An IAM user that is allowed sts:GetFederationToken can mint a narrower key."
        most, partition = MAX_POLICY_CHARACTERS, self._client.meta.partition
        while True:
            try:
                return self._mint(access, most, ask, advice, partition)
            except _StsError as error:
                # AWS also limits a policy's packed size, which cannot be worked out beforehand.
                if error.code != "PackedPolicyTooLarge" or most < MAX_POLICY_CHARACTERS // 2:
                    raise
                most -= MAX_POLICY_CHARACTERS // 5


class MinioMint(_StsMint):
    """Any other endpoint is taken for MinIO until it refuses."""

    longest = timedelta(days=365)

    def mint(self, access: Access, pod_run_id: str) -> tuple[list[Key], datetime]:
        def ask(**policy: str) -> Any:
            return self._client.assume_role(
                RoleArn="arn:minio:iam:::role/mayfly",
                RoleSessionName=pod_run_id[:64],
                DurationSeconds=int(self.longest.total_seconds()),
                **policy,
            )

        advice = "AWS S3, R2, and MinIO with a user's own keys can mint a narrower key."
        try:
            return self._mint(access, MAX_POLICY_CHARACTERS, ask, advice)
        except _StsError as error:
            if error.code != "InvalidParameterValue":
                raise
        self.longest = timedelta(days=7)  # all that an older MinIO gives
        return self._mint(access, MAX_POLICY_CHARACTERS, ask, advice)


class R2Mint:
    """R2 takes a JWT that is signed here with the user's secret. One JWT has one permission."""

    longest = timedelta(days=7)

    def __init__(self, address: StoreAddress, clock: Clock) -> None:
        self._address, self._clock = address, clock

    def mint(self, access: Access, pod_run_id: str) -> tuple[list[Key], datetime]:
        # A token that seems to come from the future may be refused.
        issued_at = self._clock.now().replace(microsecond=0) - timedelta(minutes=1)

        def fits(part: Access) -> bool:
            return len(json.dumps(self._paths(part))) <= MAX_POLICY_CHARACTERS

        kinds = Access(writes=access.writes), Access(reads=access.reads)
        parts = [part for kind in kinds for part in divided(kind, fits)]
        return [self._key(part, issued_at) for part in parts], issued_at + self.longest

    def _paths(self, part: Access) -> dict[str, list[str]]:
        paths = [self._address.bucket_and_prefix[1] + each for each in part.writes + part.reads]
        return {
            "prefixPaths": [path[:-1] for path in paths if path.endswith("*")],
            "objectPaths": [path for path in paths if not path.endswith("*")],
        }

    def _key(self, part: Access, issued_at: datetime) -> Key:
        address, host = self._address, urlsplit(self._address.endpoint).netloc
        claims = {
            "bucket": address.bucket_and_prefix[0],
            "scope": "object-read-write" if part.writes else "object-read-only",
            "paths": self._paths(part),
            "sub": host.partition(".")[0],  # the account
            "iss": address.access_key,
            "aud": host,
            "iat": int(issued_at.timestamp()),
            "exp": int((issued_at + self.longest).timestamp()),
        }
        header = {"alg": "HS256", "typ": "JWT"}
        signed = b".".join(_base64_url(json.dumps(each).encode()) for each in (header, claims))
        jwt = (
            signed + b"." + _base64_url(hmac.digest(address.secret_key.encode(), signed, "sha256"))
        )
        token = base64.b64encode(b"jwt/" + jwt).decode()
        return Key(part, address.access_key, hashlib.sha256(jwt).hexdigest(), token)


def _base64_url(data: bytes) -> bytes:
    return base64.urlsafe_b64encode(data).rstrip(b"=")
