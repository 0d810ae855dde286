"""Reads an AWS profile, and finds out when temporary keys expire."""

import base64
import contextlib
import json
import os
from datetime import UTC, datetime
from typing import NamedTuple

from launcher.base.errors import ConfigError


class Profile(NamedTuple):
    keys: list[str]  # the access key, the secret and the session token
    expires_at: datetime | None
    endpoint: str
    region: str
    ca_bundle: str


def read_profile(name: str) -> Profile:
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    session = Session(profile=name or None)
    try:
        # A machine's own role is of no use to a pod, and asking for it takes seconds elsewhere.
        for source in ("iam-role", "container-role"):
            session.get_component("credential_provider").remove(source)
        credentials = session.get_credentials()
        keys = credentials.get_frozen_credentials()[:3] if credentials else ("", "", "")
        settings = session.get_scoped_config()
        services = session.full_config.get("services", {}).get(settings.get("services"), {})
    except (BotoCoreError, ClientError) as error:
        raise ConfigError(f"The AWS profile cannot be used: {error}") from None
    of_s3 = services.get("s3") if isinstance(services.get("s3"), dict) else {}
    # botocore has no public name for it. The other two are what login tools write in the file.
    expires_at = getattr(credentials, "_expiry_time", None) or stated_expiry(
        settings.get("x_security_token_expires") or settings.get("aws_expiration") or ""
    )
    return Profile(
        [key or "" for key in keys],
        stated_expiry(str(expires_at)) if keys[2] else None,
        of_s3.get("endpoint_url") or settings.get("endpoint_url", ""),
        settings.get("region", ""),
        os.path.expanduser(session.get_config_variable("ca_bundle") or ""),
    )


def stated_expiry(text: str) -> datetime | None:
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def expiry_in_token(token: str) -> datetime | None:
    """MinIO's session token is a JWT, and R2's is one in base64. AWS's says nothing."""
    with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, OSError):
        jwt = token if "." in token else base64.b64decode(token).decode()
        claims = json.loads(base64.urlsafe_b64decode(jwt.split(".")[1] + "=="))
        return datetime.fromtimestamp(float(claims["exp"]), UTC)
    return None
