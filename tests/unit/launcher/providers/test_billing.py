"""Replies that the stand-ins never give."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from launcher.base.errors import ProviderError
from launcher.providers.runpod import billing as runpod
from launcher.providers.vast import billing as vast

NOW = datetime(2026, 1, 9, tzinfo=UTC)


def answering(reply):
    return SimpleNamespace(call=lambda *args, **params: reply)


@pytest.mark.parametrize("reply", [None, [], {"records": [{}], "results": [{"amount": "much"}]}])
def test_a_reply_of_another_shape_is_the_providers_error(reply):
    with pytest.raises(ProviderError, match="RunPod's list of charges cannot be read"):
        runpod.charges_of(answering(reply), "pods", NOW, NOW)
    with pytest.raises(ProviderError, match="Vast's list of charges cannot be read"):
        vast.charges_of(answering(reply), NOW, NOW)


def test_pages_that_repeat_are_not_counted_twice():
    with pytest.raises(ProviderError, match="does not end"):
        vast.charges_of(answering({"results": [], "next_token": "same"}), NOW, NOW)
