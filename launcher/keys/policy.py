"""Writes a pod's access as IAM policies, which AWS and MinIO both read."""

import json
import re
from collections.abc import Callable
from typing import Any

from agent.core import layout
from agent.core.records.pod_key import Access
from agent.core.store.address import StoreAddress

MAX_POLICY_CHARACTERS = 2048
_WRITING = ["s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion"]
_READING = ["s3:GetObject", "s3:GetObjectVersion"]
_ENCRYPTING = ["kms:Decrypt", "kms:GenerateDataKey"]
# Later commands trust these records, and the agent never writes them.
_LAUNCHERS_OWN = ("spec", "launch", "key")
_RUN_FOLDER = re.compile(r".*/(\d{8}-\d{6}-[a-z0-9-]+/\*)")
_HASH = "?" * 32


def policy_text(access: Access, address: StoreAddress, partition: str = "") -> str:
    """`partition` is AWS's, such as "aws-cn", or empty for another store."""
    bucket, root = address.bucket_and_prefix
    of_bucket = f"arn:{partition or 'aws'}:s3:::{bucket}"

    def objects(patterns: tuple[str, ...]) -> list[str]:
        return [f"{of_bucket}/{_literal(root + pattern)}" for pattern in patterns]

    listed = {_literal(root) + _listed(each): 0 for each in access.writes + access.reads}
    kept = [f"{of_bucket}/{_literal(root)}{layout.record('*', name)}" for name in _LAUNCHERS_OWN]
    statements = [_statement(["s3:ListBucket"], [of_bucket], {"s3:prefix": list(listed)})]
    if access.reads:
        statements.append(_statement(_READING, objects(access.reads)))
    if access.writes:
        actions = [*_READING, *_WRITING, "s3:AbortMultipartUpload"]
        statements.append(_statement(actions, objects(access.writes)))
        statements.append(_statement(_WRITING, kept) | {"Effect": "Deny"})
    if partition:  # a bucket may be encrypted with KMS
        statements.append(_statement(_ENCRYPTING, ["*"], {"kms:ViaService": ["s3.*"]}))
    return json.dumps({"Version": "2012-10-17", "Statement": statements}, separators=(",", ":"))


def divided(access: Access, fits: Callable[[Access], bool]) -> list[Access]:
    """Deals the patterns out to few parts that fit. The first has the first of either kind."""
    parts = [Access(access.writes[:1], access.reads[:1])]
    singles = [Access(writes=(pattern,)) for pattern in access.writes[1:]]
    for single in singles + [Access(reads=(pattern,)) for pattern in access.reads[1:]]:
        joined = Access(parts[-1].writes + single.writes, parts[-1].reads + single.reads)
        parts[-1:] = [joined] if fits(joined) else [parts[-1], single]
    return parts


def _statement(
    actions: list[str], resources: list[str], like: dict[str, list[str]] | None = None
) -> dict[str, Any]:
    condition = {"Condition": {"StringLike": like}} if like else {}
    return {"Effect": "Allow", "Action": actions, "Resource": resources, **condition}


def _listed(pattern: str) -> str:
    """The prefixes to allow in listings. Without that, a store says 403 of an absent key."""
    if found := _RUN_FOLDER.fullmatch(pattern):
        return f"*/{found[1]}"  # one pattern for all the run's folders, as room is short
    if pattern.startswith(f"{layout.INTERNAL}/rungs/"):  # a run lists the values of its rivals
        return _literal(pattern.rpartition("/")[0] + "/*")
    if pattern.startswith(f"{layout.INTERNAL}/") and pattern.endswith("*"):
        return f"{layout.INTERNAL}/*/{_HASH}*"  # these open only to one who knows a hash
    return _literal(pattern)


def _literal(pattern: str) -> str:
    """A name's own * or $ would mean more in a policy, so it becomes "any one character"."""
    return re.sub(r"\*(?!\Z)|\$", "?", pattern)
