"""Checks a request's signature, as the Standard Webhooks specification says."""

import base64
import binascii
import hashlib
import hmac
import re
import time
from collections.abc import Mapping

_TOLERANCE = 300
_SHORTEST_KEY = 24


class Verifier:
    def __init__(self, secrets: str) -> None:
        """Several secrets, separated by spaces, let one replace another with no gap."""
        advice = f"the secret must be whsec_ and then at least {_SHORTEST_KEY} bytes in base64"
        if not isinstance(secrets, str) or not secrets.split():
            raise ValueError(f"{advice}, but it is missing")
        try:
            self._keys = [_decode(each.removeprefix("whsec_")) for each in secrets.split()]
        except (binascii.Error, ValueError):
            raise ValueError(advice) from None
        if min(map(len, self._keys)) < _SHORTEST_KEY:
            raise ValueError(advice)

    def problem_with_headers(self, headers: Mapping[str, str]) -> str | None:
        """What can be refused before the body is read. The names must be in lower case."""
        if not all(headers.get(f"webhook-{name}") for name in ("id", "timestamp", "signature")):
            return "the request is not signed"
        sent = headers["webhook-timestamp"]
        if not re.fullmatch(r"[0-9]{1,12}", sent) or abs(time.time() - int(sent)) > _TOLERANCE:
            return "the request's time is over five minutes from this host's"
        return None

    def problem(self, headers: Mapping[str, str], body: bytes) -> str | None:
        if problem := self.problem_with_headers(headers):
            return problem
        head = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode(errors="replace")
        given = headers["webhook-signature"].encode(errors="replace").split()
        for key in self._keys:
            digest = hmac.new(key, head, hashlib.sha256)
            digest.update(body)
            expected = b"v1," + base64.b64encode(digest.digest())
            if any(hmac.compare_digest(expected, each) for each in given):
                return None
        return "the signature does not match"


def _decode(text: str) -> bytes:
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
