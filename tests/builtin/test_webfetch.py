"""Every request goes to a loopback server that the test started. Other addresses are only ever text for `is_public`."""

import gzip
import socket
import ssl
import subprocess
import threading
import time
import tracemalloc
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from holdgate import WiringError
from holdgate.builtin._web import _fetch, _page
from holdgate.builtin._web._fetch import Reachable, is_public
from holdgate.builtin._web._markdown import convert
from holdgate.builtin._web._page import text_of
from holdgate.process._runner import _RUNNING
from tests.builtin.support import gate_with
from tests.support import eventually


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.headers['Host'].rpartition(':')[0]}{self.path}")
        status, headers, body = self.server.pages.get(self.path, (404, {}, b"no such page"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.requests, self.lookups = {}, [], []

    def url(self, path="/", host="docs.test"):
        return f"http://{host}:{self.server_port}{path}"

    def serve(self, path, body, type="text/plain", **headers):
        self.pages[path] = (200, {"Content-Type": type, **headers}, body)
        return self.url(path)

    def redirect(self, path, to):
        self.pages[path] = (302, {"Location": to}, b"")
        return self.url(path)


@pytest.fixture(autouse=True)
def site(monkeypatch):
    """The one server, to which every name leads."""

    def look_up(host, port, *args, **options):
        site.lookups.append(host)
        if host == "absent.test":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port or 0))]

    with Site() as site:
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


def web(allow=("WebFetch(domain:docs.test)",), private_hosts=("*.test",), **rules):
    return gate_with(allow=allow, settings={"private_hosts": private_hosts}, **rules)


def fetch(url, gate=None, **more):
    return (gate or web()).execute("WebFetch", {"url": url, **more})


PRIVATE = """0.0.0.0 127.0.0.1 127.9.9.9 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.192 198.18.0.1
    224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%lo fc00::1 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1
    64:ff9b::10.0.0.1 64:ff9b:1::1 2002:0a00:0001:: 2001::1 2001:db8::1"""


def test_only_public_addresses_count_as_public():
    assert [address for address in PRIVATE.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "172.32.0.1", "2606:2800::1", "::ffff:93.184.216.34"]))


def test_private_hosts_admits_what_it_lists_and_no_more():
    reachable = Reachable(["10.1.0.0/16", "Wiki.Corp."])
    pairs = [("a", "10.1.2.3"), ("a", "::ffff:10.1.2.3"), ("wiki.corp", "10.9.9.9"), ("a", "10.2.0.1"), ("a", "::1")]
    assert [reachable.admits(*pair) for pair in pairs] == [True, True, True, False, False]
    with pytest.raises(WiringError, match="without a scheme or port"):
        Reachable(["localhost:8000"])


@pytest.mark.slow
@pytest.mark.parametrize("host", ["127.0.0.1", "docs.test", "localhost", "2130706433"])
def test_a_private_address_is_refused_unless_configured_even_when_allowed(site, host):
    site.serve("/", b"inside")
    result = fetch(site.url(host=host), web(allow=["WebFetch"], private_hosts=[]))
    assert (result.status, site.requests) == ("denied", [])
    assert "private_hosts" in result.error
    assert fetch(site.url(host=host), web(allow=["WebFetch"], private_hosts=["127.0.0.1"])).output == "inside"


def test_it_connects_to_the_address_that_it_checked_and_uses_no_proxy(site, monkeypatch):
    monkeypatch.setenv("http_proxy", site.url(host="proxy.test"))
    assert fetch(site.serve("/a", b"text")).output == "text"
    assert (site.lookups, site.requests) == (["docs.test"], ["docs.test/a"])


def test_a_fetch_waits_for_a_person_unless_a_domain_rule_lifts_it(site):
    gate = web(allow=[])
    held = fetch(site.serve("/", b"text"), gate)
    assert (held.status, site.lookups) == ("held", [])
    assert gate.approve(held.proposal_id).output == "text"


@pytest.mark.slow
def test_every_redirect_is_decided_again(site):
    site.serve("/end", b"end")
    assert fetch(site.redirect("/near", "end")).output == "end"
    far = site.redirect("/far", site.url("/end", "other.test"))
    site.requests.clear()
    unasked = fetch(far)
    denied = fetch(far, web(allow=["WebFetch"], deny=["WebFetch(domain:other.test)"]))
    private = fetch(far, web(allow=["WebFetch"], private_hosts=["docs.test"]))
    assert [result.status for result in (unasked, denied, private)] == ["denied"] * 3
    assert site.url("/end", "other.test") in unasked.error
    assert site.requests == ["docs.test/far"] * 3
    assert fetch(far, web(allow=["WebFetch"])).audit["url"] == site.url("/end", "other.test")


def test_an_approval_covers_redirects_within_its_host_only(site):
    gate = web(allow=[])
    site.redirect("/b", site.url("/c", "other.test"))
    result = gate.approve(fetch(site.redirect("/a", "/b"), gate).proposal_id)
    assert (result.status, site.requests) == ("denied", ["docs.test/a", "docs.test/b"])


@pytest.mark.slow
def test_a_loop_or_another_scheme_ends_the_redirects(site):
    assert "more than 10 times" in fetch(site.redirect("/loop", "/loop")).error
    assert len(site.requests) == 11
    assert fetch(site.redirect("/file", "file:///absent")).ok is False


@pytest.mark.parametrize("url", ["file:///absent", "ftp://docs.test/", "http://", "http://a.test:99999", "http://[x"])
def test_what_is_no_web_address_is_invalid(site, url):
    assert (fetch(url).status, site.lookups) == ("invalid", [])


def test_a_url_whose_host_is_ambiguous_is_never_fetched(site):
    result = fetch(f"http://docs.test\\@other.test:{site.server_port}/", web(allow=["WebFetch"]))
    assert (result.status, site.lookups) == ("invalid", [])


@pytest.mark.slow
def test_html_becomes_markdown_unless_raw_is_asked_for(site):
    html = "<title>T</title><style>p{}</style><h1>Hi</h1><script>x()</script><p>See <a href='b'>a_b</a><ul><li>one</ul>"
    url = site.serve("/d/a", html.encode(), "text/html")
    assert fetch(url).output == f"T\n\n# Hi\n\nSee [a_b]({site.url('/d/b')})\n\n- one"
    assert fetch(url, format="raw").output == html
    assert convert("<div>" * 5000 + "deep", url) == "deep"


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        ("é€".encode("cp1252"), "ISO-8859-1", "é€"),
        ("<meta charset=Shift_JIS>日本".encode("shift_jis"), None, "<meta charset=Shift_JIS>日本"),
        ("<meta charset=koi8-r>é".encode(), "utf-8", "<meta charset=koi8-r>é"),
        ("<meta charset=utf-16>é".encode(), None, "<meta charset=utf-16>é"),
        ("é".encode("utf-16"), "latin-1", "é"),
        ("é".encode(), "no-such", "é"),
        ("é".encode(), "zlib", "é"),
        (b"caf\xe9", None, "café"),
        (b"\0\1", None, None),
    ],
)
def test_charsets_are_read_as_browsers_read_them(body, charset, text):
    assert text_of(body, "text/html", charset) == text


def test_failures_say_what_happened(site):
    result = fetch(site.url("/nope"))
    assert (result.status, result.output, result.audit["status_code"]) == ("failed", "no such page", 404)
    assert "absent.test was not found" in fetch(site.url(host="absent.test"), web(allow=["WebFetch"])).error
    assert "binary content (image/png)" in fetch(site.serve("/i", b"\x89PNG", "image/png")).output
    assert fetch(site.serve("/z", b"not gzip", **{"Content-Encoding": "gzip"})).status == "failed"


@pytest.mark.slow
def test_long_endless_and_inflating_bodies_are_cut(site):
    long = fetch(site.serve("/long", b"x\n" * 2500))
    assert (long.output.count("x"), long.audit["truncated"]) == (2000, True)
    assert "larger than 5 MiB" in fetch(site.serve("/endless", iter(lambda: b"x" * 65536, None))).output
    url = site.serve("/packed", gzip.compress(b"x" * (100 << 20), 1), **{"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        assert fetch(url).audit["truncated"]
        assert tracemalloc.get_traced_memory()[1] < 40 << 20
    finally:
        tracemalloc.stop()


def test_a_server_that_drips_cannot_outlast_the_time_cap(site, monkeypatch):
    monkeypatch.setattr(_fetch, "MOST_SECONDS", 0.5)
    drip = (time.sleep(0.05) or b"x" for _ in range(1000))
    assert "timed out after 0.5 s" in fetch(site.serve("/drip", drip)).error


@pytest.mark.anyio
async def test_https_checks_the_certificate_against_the_name(monkeypatch, tmp_path):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=docs"
    subprocess.run([*make.split(), "-addext", "subjectAltName=DNS:docs.test"], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert", "key")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
    gate = web(allow=["WebFetch"])
    with Site() as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        secure.serve("/", b"safe")
        threading.Thread(target=secure.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"{host}:{secure.server_port}/" for host in ("docs.test", "other.test")]
        right, wrong = [await gate.aexecute("WebFetch", {"url": url}) for url in urls]
        secure.shutdown()
    assert (right.output, secure.requests) == ("safe", ["docs.test/"])
    assert "certificate" in wrong.error


def test_only_the_first_elements_of_a_huge_page_are_converted(site, monkeypatch):
    monkeypatch.setattr(_page, "MOST_ELEMENTS", 2)
    result = fetch(site.serve("/many", b"<p>one<p>two<p>three", "text/html"))
    assert (result.output.partition("\n[cut: ")[0], result.audit["truncated"]) == ("one\n\ntwo", True)


def test_converting_a_page_does_not_outlast_the_time_cap(site, monkeypatch):
    monkeypatch.setattr(_fetch, "MOST_SECONDS", 0.5)
    slow = b"<ol>" + b"<li>a</li>" * 19_000  # Each item counts those before it.
    assert "timed out after 0.5 s" in fetch(site.serve("/slow", slow, "text/html")).error
    assert eventually(lambda: not _RUNNING)
