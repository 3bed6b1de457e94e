"""A listing's word on an object, as the index stores it."""

import msgspec

from sap_backend.domain.deployment import DeploymentStatus
from sap_backend.sources.source import ObjectHeader

encode_header = msgspec.msgpack.Encoder(enc_hook=str).encode
decode_header = msgspec.msgpack.Decoder(ObjectHeader, dec_hook=lambda _, text: DeploymentStatus(text)).decode


def is_same_version(one: ObjectHeader, other: ObjectHeader) -> bool:
    """As far as listings can tell."""
    return (one.type, one.stamp, one.status) == (other.type, other.stamp, other.status)
