"""Makes a pod's ring of keys, tries it, and seals it for the store."""

import contextlib
import hmac
from datetime import timedelta
from functools import cached_property
from typing import Any

import msgspec

from agent.core import layout
from agent.core.clock import Clock
from agent.core.errors import StoreError
from agent.core.keyed_store import KeyedStore
from agent.core.records.pod_key import Access, KeyRecord, KeyRing, Ticket, key_record, seal
from agent.core.store.base import put_confirmed
from launcher.keys.mints import CannotMintError, mint_of
from launcher.project.project import Project
from launcher.project.store_location import is_aws

URL_LIFE = timedelta(days=7)  # the most that a signature allows


class Issuer:
    """Making one asks nobody. CannotMintError if it is plain already that no key can be had."""

    def __init__(self, project: Project, clock: Clock) -> None:
        self._address, self._clock = project.address, clock
        self.mint = mint_of(project, clock)

    def ring(self, pod_run_id: str, access: Access) -> KeyRing:
        keys, expires_at = self.mint.mint(access, pod_run_id)
        url_expires_at = self._clock.now() + URL_LIFE
        if url_expires_at < expires_at:
            return KeyRing(keys, expires_at, expires_at)
        return KeyRing(keys, expires_at, url_expires_at, self.url_of(key_record(pod_run_id)))

    def record(self, pod_run_id: str, access: Access, ring: KeyRing) -> KeyRecord:
        return KeyRecord(
            expires_at=ring.expires_at,
            reachable_until=ring.reachable_until,
            sealed=seal(ring, self.ticket(pod_run_id, ring).secret),
            access=access,
            proof=self.proof(pod_run_id, access),
        )

    def ticket(self, pod_run_id: str, ring: KeyRing) -> Ticket:
        """Its secret follows from the user's key, so nothing has to be kept for a renewal."""
        return Ticket(pod_run_id, self._derived(b"seal", pod_run_id), ring.url)

    def proof(self, pod_run_id: str, access: Access) -> str:
        return self._derived(b"access", pod_run_id, access).hex()

    def prove(self, ring: KeyRing, pod_run_id: str, readable: list[str]) -> None:
        """Does with the keys what a pod will, since a bucket's own policy may not know them."""
        store = KeyedStore(self._address, lambda: ring.keys, self._clock)
        folder = f"{layout.RUNS}/{pod_run_id}"
        writes = (pattern for key in ring.keys for pattern in key.access.writes)
        try:
            for key in readable:
                store.stat(key)
            list(store.children(folder))
            put_confirmed(store, f"{folder}/probe", b"probe")
            store.delete(f"{folder}/probe")
            if store.stat(f"{folder}/probe"):
                raise StoreError("It cannot delete.")
            # Only these hold a name that the user chose.
            for key in {p[:-1] + "probe" for p in writes if p.startswith(f"{layout.MODELS}/")}:
                store.abort_parts(key, store.begin_parts(key))
        except StoreError as error:
            cause = str(error).partition(". ")[0].rstrip(".")
            raise CannotMintError(f"A narrower key was minted, and failed: {cause}.") from None

    def url_of(self, key: str) -> str:
        """A URL at which anybody can read this one object for a week."""
        bucket, root = self._address.bucket_and_prefix
        wanted = {"Bucket": bucket, "Key": root + key}
        seconds = int(URL_LIFE.total_seconds())
        return str(self._signer.generate_presigned_url("get_object", wanted, seconds))

    @cached_property
    def _signer(self) -> Any:
        import boto3  # slow to import
        import botocore.session
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        address = self._address
        # The keys are passed in, so an AWS profile that the environment names is ignored.
        core = botocore.session.Session({"profile": (None, None, None, None)})
        keys = address.access_key, address.secret_key, address.session_token or None
        session = boto3.Session(*keys, botocore_session=core)
        config = Config(signature_version="s3v4", s3={"addressing_style": "path"})

        def client(region: str) -> Any:
            endpoint, verify = address.endpoint or None, address.ca_bundle or None
            return session.client("s3", region, endpoint_url=endpoint, verify=verify, config=config)

        region = address.region or "us-east-1"
        if is_aws(address.endpoint):  # a client follows a redirect, but a signed URL cannot
            with contextlib.suppress(BotoCoreError):
                try:
                    reply = client(region).head_bucket(Bucket=address.bucket_and_prefix[0])
                except ClientError as error:
                    reply = error.response
                region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", region)
        return client(region)

    def _derived(self, *parts: object) -> bytes:
        message = msgspec.msgpack.encode(["mayfly pod key", *parts])
        return hmac.digest(self._address.secret_key.encode(), message, "sha256")
