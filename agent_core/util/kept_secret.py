"""A random secret in a file of the home folder, which all processes there share."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from agent_core.errors import Problem
from agent_core.util.files import read_text


def kept_secret(path: Path, variable: str) -> str:
    """The file is made if need be. `variable` is the setting that can take its place."""
    if not path.exists():
        try:
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
                print(secrets.token_urlsafe(32), file=file, flush=True)
                with suppress(FileExistsError):  # another process was first, so use its secret
                    os.link(file.name, path)
        except OSError as error:
            raise Problem(
                f"Cannot write {path}: {error.strerror}. Set {variable} instead."
            ) from None
    if not (secret := read_text(path).strip()):
        raise Problem(f"{path} is empty. Delete it, and a new one is made.")
    return secret
