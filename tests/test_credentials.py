"""One detector of secrets serves the warning, memories, lessons and exports."""

import json

import pytest

from agent_core.features.extensions.mcp import config as mcp_config
from agent_core.features.learning.actions import scrubbed
from agent_core.features.memory.memories import holds_secret
from agent_core.util import credentials
from agent_core.util.masking import MASK, Masker, secret_in
from tests.test_guards import KEYS, PEM

SECRETS = """\
postgres://bob:«hunter22x»@db/shop
redis://:«p@ss:word»@cache:6379
DB_TOKEN=«abcdef»
export AWS_SECRET_ACCESS_KEY="«wJalr/K7MDENG bPxRfi»"
STRIPE_KEY=«9f8e7d6c5b4a»
SECRET_KEY_BASE=«0a1b2c3d4e5f»
PGPASSWORD=«tiger» psql
DB_PASS=«tiger»
{"apiKey": "«abcdefgh»"}
os.environ["API_TOKEN"] = "«abcdefgh»"
client_secret: «Zx81kq0PlmN3»
password = «correcthorse»
**Password:** «hunter2»
https://example.org/feed?access_token=«9f8e7d6c5b4a»
deploy --api-key «abcdef»
curl -H 'Authorization: Basic «YW5uOnB3»' example.org
curl -H 'Cookie: «sid=abc»' example.org
curl -u ann:«tiger» example.org
mysql -P 3306 -u ann -p«tiger» shop
redis-cli -h cache -a «tiger»
machine example.org login ann password «hunter22x»
The wifi password is «correcthorse» and the name is Home
The password for the NAS is `«tiger»`
My passphrase is «correct-horse-battery-staple»
My seed phrase is «apple» river stone
My GitLab token is «9f8e7d6c5b4a»
İİİ the API key: «9f8e7d6c5b4a»
PIN: «4711»
我的密码是«hunter2024»，别忘了
Card «4111 1111 1111 1111»"""
ORDINARY = """\
my token of thanks
the key is under the mat
The secret is patience, and the key is consistency.
The secret to good bread is sourdough
Their password manager is Bitwarden
My password is forgotten
The password is in the safe
The password is case-sensitive.
The API key is stored in Vault
My ski pass is valid until 2027-03-01
Her favourite cookie: gingerbread
The pin is on the map, and the spin is 1200
The song's key is F#minor
The author is jane2024doe
我的密码是什么
token = get_token()
self.password = password
password = args.password
connect(user=user, password=pw, token=token)
def login(password: str, api_key: str | None = None):
api_key = os.environ["API_KEY"]
const token = await fetchToken();
sorted(rows, key=row_key2)
MAX_TOKENS=4096 PRIMARY_KEY=id TOKEN_FILE=/run/token
API_KEY=your-key-here TOKEN=$TOKEN PASSWORD=${PASSWORD} SECRET=<secret>
postgres://user:password@localhost/db and postgres://ann:${PW}@db
https://example.org:8080/@ann and git@example.org:ann/x.git
docker run -u 1000:1000 -p 80:80 image
docker login --password-stdin -u ann
[Contact: Mum, +4915112345678]
sort --key 2 a"""


@pytest.mark.parametrize("line", SECRETS.splitlines())
def test_a_secret_is_one_everywhere(line):
    before, secret, after = line.replace("»", "«").split("«")
    text, mask = before + secret + after, Masker([])
    assert secret_in(text) and holds_secret(mask, text)
    assert scrubbed(mask, text) == before + MASK + after
    if secret_in(text) != credentials.CARD:
        server = {"a": {"command": "x", "args": [text]}}
        assert secret in mcp_config.parse(json.dumps(server))["a"].secrets


@pytest.mark.parametrize("text", ORDINARY.splitlines())
def test_facts_and_code_are_no_secrets(text):
    assert not secret_in(text) and not holds_secret(Masker([]), text)
    assert scrubbed(Masker([]), text) == text


def test_answers_and_files_lose_only_their_keys():
    code = f'{SECRETS}\n{ORDINARY}\nre.split("\\.", "a\\"b")\n'
    escaped = KEYS[1].replace("_", "\\_")
    assert Masker([]).secrets(f"{code}{escaped}\\. {KEYS[0]}") == f"{code}{MASK}\\. {MASK}"


@pytest.mark.parametrize("key", [*KEYS, PEM])
def test_a_key_is_found_once_wherever_it_lies_in_a_large_file(key, monkeypatch):
    monkeypatch.setattr(credentials, "_WINDOW", 50)
    monkeypatch.setattr(credentials, "_OVERLAP", 70)
    for gap in (" " * length for length in range(1, 130)):
        assert Masker([]).secrets(f"{gap}{key}{gap}{key}") == f"{gap}{MASK}{gap}{MASK}"
