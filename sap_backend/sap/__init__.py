"""Everything that talks to SAP. Only `client` and `oauth` touch the network."""
