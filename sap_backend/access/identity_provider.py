"""Where each kind of identity provider puts a token's scopes and groups, and how clients ask for them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from datasphere_api.tools import INSPECT, USE
from sap_backend.plumbing.yaml_files import BlankIsUnset, StrictModel, Texts
from sap_backend.settings.model import HttpsUrl

Claims = Mapping[str, Any]

_APPLICATION = {"entra": "the Application ID URI", "xsuaa": "the xsappname of the service key"}
# Entra sends `email` only if set up to, but does send the sign-in name. SAP's sample tokens have `mail`.
_OTHER_EMAIL_CLAIMS = {"entra": ("upn", "preferred_username"), "ias": ("mail",)}


class IdentityProvider(StrictModel):
    """The policy's `identity_provider`. For the scope datasphere:use, by kind:

    kind    a client asks for            the token says
    oidc    datasphere:use               scope: datasphere:use
    entra   api://app/datasphere:use     scp: datasphere:use
    xsuaa   app!t7.datasphere:use        scope: [app!t7.datasphere:use]
    ias     openid email groups          nothing, so the policy alone decides
    """

    kind: Annotated[
        Literal["oidc", "entra", "xsuaa", "ias"], BeforeValidator(lambda kind: str(kind).lower())
    ] = "oidc"
    issuer: HttpsUrl
    audience: Texts = Field(min_length=1)
    # It goes into a header, so it has only the characters that RFC 6749 allows in a scope.
    application: Annotated[str | None, BlankIsUnset] = Field(None, pattern=r"^[!#-\[\]-z|~]{1,256}$")
    authorization_server: Annotated[HttpsUrl | None, BlankIsUnset] = None
    jwks_url: Annotated[HttpsUrl | None, BlankIsUnset] = None
    subject_claim: str = Field(default_factory=lambda given: "oid" if given.get("kind") == "entra" else "sub")
    """Entra's `sub` differs for each application, and no administrator can look it up."""
    groups_claim: str = "groups"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind in _APPLICATION and not self.application:
            raise ValueError(f"the kind {self.kind} needs application: {_APPLICATION[self.kind]}")
        if self.application and self.kind not in _APPLICATION:
            raise ValueError("application is only for the kinds entra and xsuaa")
        return self

    @property
    def discovery_root(self) -> str:
        """Where hosts are sent. They refuse a discovery document there that names another issuer."""
        return self.authorization_server or self.issuer

    @property
    def source_of_subjects(self) -> str:
        """Stored links and chats hold this, so the recipe must not change."""
        return f"{self.issuer} {self.subject_claim}"

    def scope_to_request(self, scope: str) -> str:
        match self.kind:
            case "entra":
                return f"{(self.application or '').rstrip('/')}/{scope}"
            case "xsuaa":
                return f"{self.application}.{scope}"
            case "ias":
                return "openid email groups"
        return scope

    def scopes(self, claims: Claims) -> Collection[str]:
        """Those of our scopes that a verified token carries."""
        ours = {INSPECT, USE}
        written = " ".join(_texts(claims.get("scope")) + _texts(claims.get("scp"))).split()
        match self.kind:
            case "entra" if _is_application(claims):
                # A role may not have the name of a scope, and Microsoft's own end in .All.
                return ours & {role.removesuffix(".all") for role in _texts(claims.get("roles"))}
            case "xsuaa":
                return {scope for scope in ours if self.scope_to_request(scope) in written}
            case "ias":
                named = ours.intersection(_texts(claims.get("ias_apis")))
                return named if named or self._may_be_for_another(claims) else ours
        return ours.intersection(written)

    def _may_be_for_another(self, claims: Claims) -> bool:
        """An IAS token can have several audiences. `azp` is who got it, and `ias_apis` may be anyone's."""
        if set(_texts(claims.get("aud"))) <= set(self.audience):
            return False
        return bool(claims.get("ias_apis")) or claims.get("azp") not in self.audience

    def groups(self, claims: Claims) -> frozenset[str]:
        if self.kind != "xsuaa":
            return frozenset(_texts(claims.get(self.groups_claim)))
        attributes = claims.get("xs.system.attributes")
        name = self.groups_claim if "groups_claim" in self.model_fields_set else "xs.rolecollections"
        return frozenset(_texts(attributes.get(name) if isinstance(attributes, dict) else None))

    def email(self, claims: Claims) -> str:
        """Empty if the token has none."""
        if claims.get("email_verified") in (False, "false"):
            return ""
        names = ("email", *_OTHER_EMAIL_CLAIMS.get(self.kind, ()))
        return next((text for name in names for text in _texts(claims.get(name)) if "@" in text), "")

    def has_left_groups_out(self, claims: Claims) -> bool:
        """Past 200 groups, Entra sends a link in their place."""
        linked = claims.get("_claim_names")
        if isinstance(linked, dict) and self.groups_claim in linked:
            return True
        return self.groups_claim == "groups" and bool(claims.get("hasgroups"))


def _is_application(claims: Claims) -> bool:
    """A person's token has roles too, but only `scp` says what they let this client do."""
    is_own_subject = "oid" in claims and claims["oid"] == claims.get("sub")
    return "scp" not in claims and (claims.get("idtyp") == "app" or is_own_subject)


def _texts(claim: object) -> list[str]:
    return [entry for entry in (claim if isinstance(claim, list) else [claim]) if isinstance(entry, str)]
