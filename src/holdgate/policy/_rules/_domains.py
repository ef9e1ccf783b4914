"""`WebFetch(domain:...)` patterns."""

from holdgate.policy._rules._wildcard import fits


def host_of(url: str) -> str | None:
    """The host that a URL names, or None where clients would disagree about it."""
    from urllib.parse import unquote, urlsplit

    url = url.strip()
    try:
        parts = urlsplit(url if "://" in url.partition("?")[0] else f"https://{url}")
        if "\\" in parts.netloc or not parts.hostname:
            return None
        return plain_host(unquote(parts.hostname))
    except ValueError:
        return None


def plain_host(host: str) -> str:
    """One spelling for each name. Raises ValueError if it is no name."""
    return (host if host.isascii() else host.encode("idna").decode()).lower().rstrip(".")


def domain_matches(pattern: str, host: str) -> bool:
    if pattern == "*":
        return True
    wanted, labels = pattern.split("."), host.split(".")
    if wanted[0] == "*" and len(labels) > len(wanted):
        labels = labels[-len(wanted) :]
    return len(wanted) == len(labels) and all(map(fits, wanted, labels))
