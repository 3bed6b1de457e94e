"""Callers' own SAP accounts: how one is linked, where its token is kept, and reading with it."""
