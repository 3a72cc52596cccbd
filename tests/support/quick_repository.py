"""An empty restic repository that opens at once.

restic tunes a key to take half a second of CPU, which is most of the time of a small backup.
"""

import hashlib
import json
import os
import tempfile
from base64 import b64encode
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.poly1305 import Poly1305

from sandbox.stores import PASSWORD, Store

_COST = {"N": 128, "r": 1, "p": 1}


def put_into(store):
    """Call it before the store starts."""
    for name, content in _files().items():
        path = store.folder / "backups" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return store


@cache
def _files():
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder)) as store:
        store.restic("init")
        key = _key_file(store.restic("cat", "masterkey").encode())
        config = (store.folder / "backups" / "config").read_bytes()
    return {"config": config, f"keys/{hashlib.sha256(key).hexdigest()}": key}


def _key_file(master_key):
    """In the form that restic's design document gives: AES-256-CTR with Poly1305-AES."""

    def aes(key, mode, data):
        return Cipher(algorithms.AES(key), mode).encryptor().update(data)

    salt, nonce = os.urandom(64), os.urandom(16)
    cost = {name.lower(): value for name, value in _COST.items()}
    derived = hashlib.scrypt(PASSWORD.encode(), salt=salt, **cost)
    sealed = aes(derived[:32], modes.CTR(nonce), master_key)
    tag = Poly1305.generate_tag(derived[48:] + aes(derived[32:48], modes.ECB(), nonce), sealed)
    parts = {"salt": salt, "data": nonce + sealed + tag}
    encoded = {name: b64encode(value).decode() for name, value in parts.items()}
    return json.dumps({"kdf": "scrypt"} | _COST | encoded).encode()
