import os
import random

import pytest

from holdgate.policy import Policy
from holdgate.policy._files._secret_values import MaskedStream, SecretMask, mask_for
from holdgate.policy._files._secrets import is_secret_name
from holdgate.policy._policy import rulebook_of
from tests.policy.support import here, write


@pytest.mark.parametrize("name", "KEY OPENAI_API_KEY GH_TOKEN PGPASSWORD dbPassword _authToken SECRET_KEY_BASE".split())
def test_a_name_looks_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", "PORT PWD OLDPWD PATH SSH_AUTH_SOCK GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM KEYBOARD PUBLIC_KEY".split()
)
def test_a_name_does_not_look_secret(name):
    assert not is_secret_name(name)


def test_a_confidential_file_is_secret_or_denied_under_any_of_its_names():
    os.symlink(write("private/plan.txt"), "plan")
    files = rulebook_of(Policy(deny=["Read(private/**)"], ask=["Read(*.md)"])).files(here())

    paths = [".env", "plan", "private/x", ".env.example", "a.md"]
    assert [path for path in paths if files.is_confidential(path)] == paths[:3]


def test_the_mask_knows_the_secrets_of_the_environment_and_of_the_project():
    write(".env", "\ufeffexport KEY=fake-one-1 # note\r\nPORT=30003000\r\nPASS=short\r\nDB=pg://me:fake-two-2@db/x\r\n")
    write("apps/web/secrets.json", '{"user":"somebody-else","apiKey":"fake three"}')
    write(".npmrc", "//registry.example/:_authToken=fake-four-4\n")
    mask = mask_for([os.getcwd()], {"GH_TOKEN": "fake-five-5", "EDITOR": "somebody-else"})

    text = "fake-one-1 fake-two-2 fake three fake-four-4 fake-five-5 https://a:b@c 30003000 short somebody-else"
    assert mask.text(text) == "[secret] " * 5 + "https://a:[secret]@c 30003000 short somebody-else"


def test_a_stream_is_masked_alike_however_it_is_cut():
    mask, chance = SecretMask(["fake-secret", "fake-secret-longer", "abababab"]), random.Random(1)
    text = b"x fake-secret-longer fake-secre\xff ababababab pg://me:pass:word@db http://host:80/ fake-secret"
    for _ in range(300):
        stream, cuts = MaskedStream(mask), sorted(chance.sample(range(len(text)), chance.randint(1, 60)))
        pieces = [stream.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

        assert b"".join(pieces) + stream.finish() == mask.data(text)


def test_a_stream_holds_back_nothing_that_cannot_be_a_secret():
    assert MaskedStream(SecretMask(["fake-secret"])).feed(b"tests ... fake") == b"tests ... "
