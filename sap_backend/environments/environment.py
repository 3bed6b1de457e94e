"""One environment, with no regard to who is calling."""

import asyncio

from sap_backend.index.index import Index
from sap_backend.sap.tenant import Tenant
from sap_backend.sources.tenant import TenantSource


class Environment:
    def __init__(self, tenant: Tenant, index_max_age: float) -> None:
        self.name = tenant.connection.name
        self.tenant = tenant
        self.allowed_spaces = tenant.connection.settings.spaces
        """None when the settings do not limit them."""
        self._index_max_age = index_max_age
        self._indexes: dict[str, Index] = {}

    @property
    def index(self) -> Index:
        """The index of whoever is signed in now. Another SAP user may see less."""
        identity = self.tenant.user.sign_in.identity()
        if identity not in self._indexes:
            source, folder = TenantSource(self.tenant), self.tenant.connection.folder
            self._indexes[identity] = Index(
                source, folder, identity, self.allowed_spaces, self._index_max_age
            )
        return self._indexes[identity]

    async def close(self) -> None:
        await asyncio.gather(*(index.close() for index in self._indexes.values()))
