"""Telling a forge's webhook from anybody else's request. Its content is never used."""

import hmac
from collections.abc import Mapping

MAX_BYTES = 5 << 20


def is_genuine(secret: str, body: bytes, environ: Mapping[str, str]) -> bool:
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    expected = {
        "HTTP_X_HUB_SIGNATURE_256": f"sha256={signature}",
        "HTTP_X_HUB_SIGNATURE": f"sha256={signature}",  # Bitbucket's. GitHub's SHA-1 is not taken
        "HTTP_X_FORGEJO_SIGNATURE": signature,
        "HTTP_X_GITEA_SIGNATURE": signature,
        "HTTP_X_GITLAB_TOKEN": secret,
    }
    # WSGI gives a header's bytes as Latin-1.
    return any(
        hmac.compare_digest(environ.get(header, "").encode("latin-1"), value.encode())
        for header, value in expected.items()
    )
