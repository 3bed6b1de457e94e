"""`links`: the operator's view of callers' linked SAP accounts. A running backend sees a change at once."""

import asyncio

import click

from datasphere_api.wording import counted
from sap_backend.access.policy import Policy, read_policy
from sap_backend.domain.errors import NotFound, SetupRequired
from sap_backend.domain.ids import TENANT_NAMES
from sap_backend.domain.times import iso
from sap_backend.sap.links.store import Link, LinkOwner, LinkStore
from sap_backend.settings import Settings


def print_links(settings: Settings, environment: str | None) -> None:
    stores = _stores(settings, environment)
    policy = read_policy(settings.policy_file) if settings.policy_file else Policy()
    click.echo("ENVIRONMENT\tCALLER\tSAP USER\tLINKED AT\tSTATE")
    for name, store in stores.items():
        for fields in sorted(_fields(owner_id, link, policy) for owner_id, link in store.all_links()):
            click.echo("\t".join(map(_printable, (name, *fields))))


def revoke_links(settings: Settings, environment: str | None, caller: str | None) -> None:
    """Without `caller`, everyone's."""
    stores = _stores(settings, environment)
    count = sum(asyncio.run(_revoke(store, caller)) for store in stores.values())
    if caller and not count:
        raise NotFound(f"{caller} has no link. See `datasphere-backend links list`.")
    click.echo(f"Revoked {counted(count, 'link')}.")


async def _revoke(store: LinkStore, caller: str | None) -> int:
    if caller is None:
        owners = {*store.links.names(), *store.unconfirmed.names()}
    else:
        owners = {owner_id for owner_id, link in store.all_links() if _is_named(caller, owner_id, link)}
    return sum([await store.unlink(owner_id) for owner_id in owners])


def _stores(settings: Settings, environment: str | None) -> dict[str, LinkStore]:
    if settings.mock_mode:
        raise SetupRequired("The sandbox keeps no link beyond its process. Unset DSP_MOCK_MODE.")
    # Otherwise a revocation would pass over that environment without a word.
    for name in [environment] if environment else TENANT_NAMES:
        if fault := settings.faults.get(name):
            raise SetupRequired(f"{name} cannot be used. {fault}")
    stores = {
        name: LinkStore(settings.state_dir, tenant, settings.token_key.get_secret_value())
        for name, tenant in settings.tenants.items()
        if tenant.link_client_id and settings.token_key and environment in (None, name)
    }
    if not stores:
        raise SetupRequired(f"Linking is off. DSP_{environment or '<ENV>'}_LINK_CLIENT_ID turns it on.")
    return stores


def _is_named(name: str, owner_id: str, link: Link | None) -> bool:
    """Subjects are often ids that nobody knows, and one SAP user may be linked to several callers."""
    if not link:
        return name == owner_id
    return name == link.owner.subject or name.lower() == link.sap_user_name.lower()


def _fields(owner_id: str, link: Link | None, policy: Policy) -> tuple[str, ...]:
    if not link:
        return owner_id, "-", "-", "unreadable"
    state = _why_ownerless(link.owner, policy) or ("linked" if link.refresh_token else "ended at SAP")
    return link.owner.subject, link.sap_user_name or "-", iso(link.linked_at), state


def _why_ownerless(owner: LinkOwner, policy: Policy) -> str:
    if owner.key_id:
        return "" if any(key.id == owner.key_id for key in policy.api_keys) else "key removed"
    provider = policy.identity_provider
    return "" if provider and provider.source_of_subjects == owner.issuer else "provider changed"


def _printable(text: str) -> str:
    """The names come from an identity provider and from SAP."""
    return "".join(character if character.isprintable() else "?" for character in text)
