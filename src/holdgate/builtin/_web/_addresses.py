"""Which addresses WebFetch may connect to. Nothing here touches the network."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from holdgate.core._errors import WiringError
from holdgate.core._text import quote
from holdgate.policy._rules._domains import domain_matches, plain_host

# What some or all releases of `ipaddress` call global. The last is the platform address of Azure's machines.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20", "168.63.129.16")))
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")


def is_public(text: str) -> bool:
    """Whether an address belongs to the public internet. One that wraps an IPv4 address is judged by that."""
    address = _unwrapped(text)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _ALSO_PRIVATE)


def _unwrapped(text: str) -> IPv4Address | IPv6Address:
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


class Reachable:
    """The public internet, and the private names, addresses and networks that the operator has listed."""

    def __init__(self, private_hosts: Iterable[str]) -> None:
        self._networks: list[IPv4Network | IPv6Network] = []
        self._names: list[str] = []
        for entry in private_hosts:
            try:
                self._networks.append(ip_network(entry, strict=False))
            except ValueError:
                if not re.fullmatch(r"[\w*-]{1,63}(\.[\w*-]{1,63})*\.?", entry):
                    raise WiringError(
                        f"private_hosts: {quote(entry)} is not a host; "
                        "give a name, an address or a network such as 10.0.0.0/8, without a scheme or port"
                    ) from None
                self._names.append(plain_host(entry))

    def admits(self, host: str, address: str) -> bool:
        """Whether the name `host` may be reached at `address`."""
        listed = any(_unwrapped(address) in network for network in self._networks)
        return listed or is_public(address) or any(domain_matches(name, host) for name in self._names)
