"""Passwords and TLS, in all three clients."""

import pytest

from fleet import output_of
from holders import Holder, start_all


@pytest.fixture
def certificate(tmp_path):
    files = {"cert_file": f"{tmp_path}/proxy.crt", "key_file": f"{tmp_path}/proxy.key"}
    output_of(
        *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=proxy"),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-addext", "subjectAltName=IP:127.0.0.1"),
        *("-out", files["cert_file"], "-keyout", files["key_file"]),
    )
    return files


def test_both_packages_log_in_over_tls(fleet, certificate, monkeypatch):
    proxy = fleet.add_proxy(client_tls=certificate, client_auth={"password": "p@ss"})
    untrusting = [
        Holder(fleet, kind, [f"rediss://:p%40ss@{proxy.address}"]) for kind in ("threads", "node")
    ]
    for variable in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.setenv(variable, certificate["cert_file"])
    wrong = start_all(fleet, [f"rediss://:wrong@{proxy.address}"], wait=50_000)
    for holder in start_all(fleet, [f"rediss://default:p%40ss@{proxy.address}"]):
        holder.hear("held")
        holder.leave()
        holder.end_with("released")
    for holder in wrong:
        holder.end_with("RefusedError")
    for holder in untrusting:
        holder.end_with("UnavailableError")
