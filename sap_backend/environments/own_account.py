"""A caller's own SAP account in one environment."""

from datasphere_api.linking import ENVIRONMENT_FACT, LINK_FACT
from sap_backend.access.caller import Caller
from sap_backend.domain.errors import SetupRequired, SignInRequired
from sap_backend.environments.environment import Environment
from sap_backend.sap.links.accounts import LinkedAccount, LinkedAccounts
from sap_backend.sap.links.store import LinkOwner


def accounts_of(environment: Environment) -> LinkedAccounts | None:
    """None unless callers may link there."""
    return environment.tenant.accounts if environment.has_tenant else None


class OwnAccount:
    """It is always the verified caller's: no request can name another."""

    def __init__(self, environment: Environment, caller: Caller) -> None:
        """Raises: SetupRequired, and Unsupported in FILES"""
        self._name = environment.name
        if not environment.tenant.accounts:
            raise SetupRequired(
                f"This needs your own SAP account, but linking is off for {self._name}. "
                f"The backend's operator turns it on with DSP_{self._name}_LINK_CLIENT_ID."
            )
        self._accounts = environment.tenant.accounts
        self._caller = caller
        self._owner = LinkOwner(caller.subject, caller.key_id, caller.issuer)

    def linked(self) -> LinkedAccount:
        """Raises: SignInRequired, SetupRequired"""
        return self._accounts.of(self._owner)

    async def with_invitation(self, error: SignInRequired) -> SignInRequired:
        """The same error, with an address at which to sign in."""
        address = await self._accounts.linking.invite(self._owner, self._caller.emails)
        invited = SignInRequired(
            self._name,
            error.cause,
            f"Ask the user to sign in at {address} and then call link_account with environment={self._name} "
            "and the code that the page shows them.",
        )
        invited.facts = {LINK_FACT: address, ENVIRONMENT_FACT: self._name}
        return invited

    async def confirm(self, code: str) -> None:
        """Raises: InvalidArgument"""
        await self._accounts.linking.confirm(self._owner, code)

    async def unlink(self) -> bool:
        return await self._accounts.store.unlink(self._owner.id)
