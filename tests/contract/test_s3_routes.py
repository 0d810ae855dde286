"""How requests find the store: over TLS, through a proxy, and in another region."""

import contextlib
import http.server
import ssl
import subprocess
import threading

import pytest

from agent.core.errors import StoreError
from agent.core.store.address import StoreAddress
from agent.core.store.base import put_bytes
from agent.core.store.opening import open_store
from launcher.project.store_location import StoreSettings, locate_store
from tests.support import s3_proxy
from tests.support.processes import LoopbackServer
from tests.support.s3_server import ACCESS_KEY, SECRET_KEY


def store_at(endpoint, bucket="bucket", region="", token=""):
    address = StoreAddress(f"s3://{bucket}", endpoint, region, ACCESS_KEY, SECRET_KEY, token)
    return open_store(address)


@pytest.fixture
def tls_server(tmp_path):
    """Answers "hello" to all, with a certificate for 127.0.0.1 that it has signed itself."""

    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")

    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *more], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with http.server.HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, str(certificate)
        server.shutdown()


@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
def test_a_certificate_must_be_trusted_and_name_the_host(
    tls_server, monkeypatch, quick_retries, variable
):
    port, certificate = tls_server
    for name in ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(StoreError, match="SSLError"):
        store_at(f"https://127.0.0.1:{port}").get("key")
    monkeypatch.setenv(variable, certificate)
    assert store_at(f"https://127.0.0.1:{port}").get("key") == b"hello"
    with pytest.raises(StoreError, match="SSLError"):
        store_at(f"https://localhost:{port}").get("key")
    monkeypatch.setenv(variable, f"{certificate}.gone")
    with pytest.raises(StoreError, match=variable):
        store_at(f"https://127.0.0.1:{port}")


def test_an_aws_profiles_certificates_are_trusted_here_and_not_sent_to_pods(
    tls_server, monkeypatch, quick_retries, tmp_path
):
    port, certificate = tls_server
    (tmp_path / "config").write_text(
        f"[default]\nendpoint_url = https://127.0.0.1:{port}\nca_bundle = {certificate}\n"
        "aws_access_key_id = a\naws_secret_access_key = b\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    project = StoreSettings(tmp_path, tmp_path / ".env", lambda _: "", lambda: None, lambda _: None)
    address = locate_store(project, "s3://bucket", tmp_path).address
    assert open_store(address).get("key") == b"hello"
    assert certificate not in address.to_env().values()


def test_a_proxy_is_used_with_its_login_unless_the_host_is_excepted(monkeypatch, s3, bucket):
    asked = []

    def relay(request):
        asked.append((request.path, request.headers["Proxy-Authorization"]))
        request.answer(200, b"from the proxy")

    with contextlib.closing(LoopbackServer(relay)) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        monkeypatch.setenv("no_proxy", "")
        assert store_at(s3.url, bucket).get("a b") == b"from the proxy"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert store_at(s3.url, bucket).get("a b") is None
    assert asked == [(f"{s3.url}/{bucket}/a%20b", "Basic bWU6cEBzcw==")]


@pytest.mark.parametrize(
    ("status", "page", "headers"),
    [
        (301, b"", {"x-amz-bucket-region": "eu-west-2"}),
        (400, b"<Error><Code>Malformed</Code><Region>eu-west-2</Region></Error>", {}),
    ],
)
def test_a_bucket_in_another_region_is_followed_once(proxy, bucket, status, page, headers):
    def insist(exchange):
        if "/eu-west-2/s3/" in exchange.request.headers["Authorization"]:
            return s3_proxy.pass_on(exchange)
        return exchange.request.answer(status, page, headers)

    proxy.faults.add(".", insist)
    store = store_at(proxy.url, bucket)
    put_bytes(store, "key", b"whole")
    assert (store.get("key"), len(proxy.requests)) == (b"whole", 3)


def test_a_page_that_is_no_listing_is_not_an_empty_one(proxy, bucket, quick_retries):
    proxy.faults.add("list-type", s3_proxy.error(200))
    with pytest.raises(StoreError):
        list(store_at(proxy.url, bucket).walk(""))


def test_a_large_object_is_copied_in_parts(s3, bucket, monkeypatch):
    for name in ("MAX_SINGLE_COPY_BYTES", "COPIED_PART_BYTES"):
        monkeypatch.setattr(f"agent.core.store.s3.{name}", 5 * 2**20)
    store, data = store_at(s3.url, bucket), bytes(range(251)) * 45_000
    put_bytes(store, "a b+é", data)
    store.copy("a b+é", "copy")
    assert (store.get("copy") == data, store.stat("copy").version[-3:]) == (True, '-3"')


def test_a_token_that_no_header_can_hold_is_not_quoted():
    with pytest.raises(StoreError, match="odd character") as raised:
        store_at("http://127.0.0.1:9", token="secret\nvalue")
    assert "secret" not in str(raised.value)


def test_a_reply_that_ends_after_its_leading_blanks_is_no_success(proxy, bucket, quick_retries):
    store = store_at(proxy.url, bucket)
    put_bytes(store, "key", b"whole")
    proxy.faults.add("list-type|/copy", lambda exchange: exchange.request.answer(200, b" \n "))
    with pytest.raises(StoreError):
        store.copy("key", "copy")
    with pytest.raises(StoreError):
        list(store.walk(""))


@pytest.mark.parametrize("region", ["eu-west-1\n", "eu\u2013west\u20131", "eu west"])
def test_an_odd_region_is_named_and_the_key_is_not(s3, bucket, region):
    with pytest.raises(StoreError, match="is no region") as raised:
        store_at(s3.url, bucket, region).get("key")
    assert ACCESS_KEY not in str(raised.value)
