"""Everything that talks to SAP. Only `client` and `oauth` touch the network.

A `tenant` is a `connection`, which all SAP users share, and the backend's own `user`.
"""
