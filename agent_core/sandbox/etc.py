"""What a Linux sandbox has of /etc. Folders that can hold a login, such as pip's, are left out."""

import glob
import re
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path

#: Without these, the programs in /usr that they belong to do not start or find no fonts.
SETTINGS = """
    /etc/alternatives /etc/fonts /etc/ld.so.cache /etc/localtime /etc/mime.types /etc/papersize
    /etc/libreoffice /etc/ImageMagick-* /etc/ghostscript /etc/java-* /etc/matplotlibrc /etc/texmf
    /etc/R /var/cache/fontconfig /var/lib/ghostscript /var/lib/libreoffice /var/lib/texmf
"""
FILES = {
    "/etc/passwd": b"user:x:1000:1000:MiniClaw:/tmp:/bin/bash\n",
    "/etc/group": b"user:x:1000:\n",
    "/etc/hosts": b"127.0.0.1 localhost sandbox\n::1 localhost\n",
}
BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
#: Each TLS library looks in a place of its own.
BUNDLE_ENV = dict.fromkeys(
    ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"], BUNDLE
)


def settings() -> list[str]:
    return [path for pattern in SETTINGS.split() for path in glob.glob(pattern)]


@cache
def certificates() -> bytes:
    """The authorities that MiniClaw trusts, without any key that their file holds too."""
    for name in filter(None, [ssl.get_default_verify_paths().cafile, BUNDLE]):
        with suppress(OSError):
            block = rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----"
            return b"\n".join([*re.findall(block, Path(name).read_bytes()), b""])
    return b""
