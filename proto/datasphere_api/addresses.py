"""Network addresses, and where a plain, unencrypted connection is acceptable."""

import re
from ipaddress import ip_address


def is_host_and_port(text: str) -> bool:
    found = re.fullmatch(r"[^/\s]+:(\d{1,5})", text, re.ASCII)
    return found is not None and int(found[1]) <= 65535


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def stays_on_this_machine(address: str) -> bool:
    """For a gRPC address: unix:PATH, or HOST:PORT."""
    return address.startswith("unix:") or is_loopback(address.rpartition(":")[0])
