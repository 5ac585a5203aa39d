"""A person's sign-ins, encrypted with a key that is not in the store."""

import json
import time
from base64 import urlsafe_b64encode
from hashlib import sha256

from cryptography.fernet import Fernet, InvalidToken

from agent_core.store import Conflict, Space, Store


class Vault:
    """It implements the SDK's `OAuthStore`, whose keys count by their text."""

    def __init__(self, store: Store, space: Space, secret: str) -> None:
        self._store, self._space = store, space
        self._cipher = Fernet(urlsafe_b64encode(sha256(secret.encode()).digest()))
        self.wrong_key = False  # something was written under another key, and so read as absent

    def decrypted(self, stored: str | None) -> str | None:
        try:
            value, expires = json.loads(self._cipher.decrypt(stored)) if stored else (None, 0)
        except InvalidToken:
            self.wrong_key = True
            return None
        # The store sweeps what has expired only some time later.
        return None if expires and expires < time.time() else value

    def encrypted(self, value: str, ttl: float | None = None) -> str:
        return self._cipher.encrypt(
            json.dumps([value, ttl and time.time() + ttl]).encode()
        ).decode()

    async def get(self, key: object, /) -> str | None:
        return self.decrypted(await self._space.get(str(key)))

    async def compare_and_set(
        self, key: object, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        space, name = self._space, str(key)
        if self.decrypted(stored := await space.get(name)) != expected:
            return False
        step = (
            space.put(name, self.encrypted(value, ttl), ttl or 0) if value else space.delete(name)
        )
        try:
            await self._store.commit(space.expect(name, stored), step)
        except Conflict:
            return False
        return True
