"""Identification of clients by address."""

from vchub.ui.server.middleware import identify_client


def identify_host(host):
    return identify_client({"client": (host, 1)})


def test_one_ipv6_network_is_one_client():
    assert identify_host("2001:db8::1") == identify_host("2001:db8::2")
    assert identify_host("2001:db8::1") != identify_host("2001:db8:0:1::1")


def test_ipv4_mapped_address_is_its_ipv4_client():
    assert identify_host("::ffff:192.0.2.1") == identify_host("192.0.2.1") == "192.0.2.1"
