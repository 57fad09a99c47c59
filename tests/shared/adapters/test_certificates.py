"""The API server's certificate is always checked, against the CA that ARM gave."""

import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from shared.adapters.kube.access import Access
from shared.adapters.kube.client import KubeAdapter
from shared.model.errors import Unavailable
from tests.shared.adapters.server import Answer

NO_NODES = Answer(200, {"items": []})


def without_authority_key_identifier(authority, folder):
    """A server's context with a certificate like those of old clusters."""
    issuer = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    issuer_key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    key, now, day = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), timedelta(days=1)
    name = x509.Name.from_rfc4514_string("CN=apiserver")
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(issuer.subject, name, key.public_key(), 1, now - day, now + day)
        .add_extension(address, critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (file := folder / "server.pem").write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


def test_the_ca_needs_no_temporary_file(serve, tmp_path, monkeypatch):
    server = serve(lambda _: NO_NODES)  # it closes each connection, so each call shakes hands
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kube = server.kube()
    kube.nodes()

    tmp_path.rmdir()

    assert kube.nodes() == []


def test_a_wrong_ca_is_a_clear_error_and_the_next_call_asks_arm_for_the_rotated_one(serve):
    server = serve(lambda _: NO_NODES)
    authorities = iter([trustme.CA().cert_pem.bytes().decode(), server.authority])
    kube = KubeAdapter(lambda: Access(server.url, next(authorities), lambda: "token"), 1)

    with pytest.raises(Unavailable, match=r"TLS to .* failed with the CA that ARM gave"):
        kube.nodes()
    assert server.requests == []

    assert kube.nodes() == []


def test_a_certificate_without_an_authority_key_identifier_is_refused_with_the_fix(serve, tmp_path):
    authority = trustme.CA()
    context = without_authority_key_identifier(authority, tmp_path)
    server = serve(lambda _: NO_NODES, authority=authority, context=context)

    with pytest.raises(Unavailable, match=r"Authority Key Identifier.*az aks rotate-certs"):
        server.kube().nodes()

    assert server.requests == []


@pytest.mark.parametrize("authority", ["", "not a certificate"])
def test_an_unusable_ca_never_switches_the_check_off(serve, authority):
    server = serve(lambda _: NO_NODES)

    with pytest.raises(Unavailable, match="CA"):
        KubeAdapter(lambda: Access(server.url, authority, lambda: "token"), 1).nodes()

    assert server.requests == []


def test_a_redirect_is_not_followed(serve):
    server = serve(lambda _: Answer(307, "", {"Location": "/elsewhere"}))

    with pytest.raises(Unavailable, match="307"):
        server.kube().nodes()

    assert len(server.requests) == 1


def test_the_machines_proxy_is_not_used(serve, monkeypatch):
    proxy, server = serve(lambda _: NO_NODES), serve(lambda _: NO_NODES)
    for name, value in {"https_proxy": proxy.url, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)

    assert server.kube().nodes() == []
