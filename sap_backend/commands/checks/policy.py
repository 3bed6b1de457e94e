"""Whether a policy that loads also lets in those whom it means to."""

from collections.abc import Collection, Iterator, Mapping

from datasphere_api.wording import counted
from sap_backend.access.caller import EVERY, KEY_SUBJECT, covers
from sap_backend.access.policy import Policy, read_policy
from sap_backend.access.tokens import TokenVerifier
from sap_backend.commands.checks.checklist import Checklist
from sap_backend.domain.errors import SetupRequired
from sap_backend.sap.http import open_http_client
from sap_backend.settings import Settings


async def examine_policy(
    checks: Checklist, settings: Settings, spaces: Mapping[str, Collection[str] | None]
) -> None:
    """`spaces` has each environment that is set up, with all its spaces if those are known.

    Raises:
        StepFailed
    """
    assert settings.policy_file
    with checks.check("policy") as check:
        policy = read_policy(settings.policy_file)
        if not policy.grants:
            raise SetupRequired("The policy has no grants, so every caller is refused.")
        if not policy.api_keys and not policy.identity_provider:
            raise SetupRequired("The policy has no api_keys and no identity_provider, so nobody can sign in.")
        check.finding = f"{counted(len(policy.grants), 'grant')}, {counted(len(policy.api_keys), 'API key')}"
    for slip in _slips(policy, spaces):
        checks.note("policy", slip)
    if provider := policy.identity_provider:
        with checks.check(f"identity provider ({provider.kind})") as check:
            async with open_http_client(settings) as http:
                verifier = TokenVerifier(provider, http)
                keys = await verifier.count_keys()
            if not keys:
                raise SetupRequired(
                    "Its signing keys cannot be fetched, so every token is refused. "
                    "Check issuer and jwks_url in the policy, DSP_CA_BUNDLE and HTTPS_PROXY."
                )
            check.finding = counted(keys, "signing key")
        if verifier.discovered_issuer not in (None, provider.discovery_root):
            checks.note(
                "identity provider's issuer",
                f"Hosts are sent to {provider.discovery_root}, which calls itself "
                f"{verifier.discovered_issuer!a}, so they may refuse to sign in. Give that as issuer if "
                "tokens have it in iss, and otherwise as authorization_server.",
            )


def _slips(policy: Policy, spaces: Mapping[str, Collection[str] | None]) -> Iterator[str]:
    """Entries that have no effect. They are no failure, since a space or a key may be yet to come."""
    for key in policy.api_keys:
        if key.has_expired():
            yield f"The API key {key.name} has expired."
        elif not policy.caller(key.subject, frozenset(key.groups), None).rights:
            yield f"No grant names the API key {key.name} or one of its groups."
    keys = {key.subject for key in policy.api_keys}
    for number, grant in enumerate(policy.grants, 1):
        if absent := [name for name in grant.subjects if name.startswith(KEY_SUBJECT) and name not in keys]:
            yield f"Grant {number} names {', '.join(absent)}, which is not among the api_keys."
        if absent := [name for name in grant.environments if name != EVERY and name not in spaces]:
            yield f"Grant {number} names {', '.join(absent)}, which is not set up."
        granted = [held for name, held in spaces.items() if covers(frozenset(grant.environments), name)]
        if granted and None not in granted:
            seen = {EVERY}.union(*(held or () for held in granted))
            if absent := [name for name in grant.spaces if name not in seen]:
                yield f"Grant {number} names the space {', '.join(absent)}, which the backend cannot read."
