"""Fuzz the masking of secrets in output that comes in pieces: `python fuzz/secrets_.py -max_total_time=180`."""

import sys

import atheris

with atheris.instrument_imports(include=["holdgate.policy"]):
    from holdgate.policy._files._secret_values import MaskedStream, SecretMask

VALUES = ["aaaaaaab", "sk-aaaaaaab-1", "pässword:1"]
WORDS = [*(value.encode() for value in VALUES), b"postgres://u:", b"hunter22", b"@h", b"a", b":", b"/", b" ", b"\n"]


def check(data: bytes) -> None:
    """However the output is cut, it shows no secret that masking the whole would hide."""
    fuzzed, mask = atheris.FuzzedDataProvider(data), SecretMask(VALUES)
    whole = b"".join(fuzzed.PickValueInList([*WORDS, fuzzed.ConsumeBytes(1)]) for _ in range(12))
    stream, masked, rest = MaskedStream(mask), b"", whole
    while rest:
        size = fuzzed.ConsumeIntInRange(1, 20)
        masked, rest = masked + stream.feed(rest[:size]), rest[size:]
    masked += stream.finish()
    assert masked.count(b"hunter22") <= mask.data(whole).count(b"hunter22"), (whole, masked)
    assert not any(value in masked for value in mask.values), (whole, masked)


if __name__ == "__main__":
    atheris.Setup([*sys.argv, "-max_len=100"], check)
    atheris.Fuzz()
