"""Walks the contract, so that an RPC added without its checks fails here."""

import importlib
import pkgutil

import pytest

from datasphere_api import v1
from datasphere_api.plain import option
from datasphere_api.v1 import options_pb2
from tests.support.identity_provider import INSPECT, USE
from tests.support.shared import METHODS, grant

OPEN_TO_ANY_KNOWN_CALLER = {"IdentifyCaller", "LinkAccount", "UnlinkAccount"}
FOR_BROWSERS = {"OpenLink", "FinishSignIn"}
"""Their credential is the state of a link."""
DEV, PRD = "ENVIRONMENT_DEV", "ENVIRONMENT_PRD"


def scope_of(name):
    return option(METHODS[name].containing_service, options_pb2.scope)


def filled(message):
    """The least that passes the contract's rules."""
    fields = {}
    for field in message.fields:
        rule = option(field, options_pb2.rule)
        if field.name.endswith("environment"):
            fields[field.name] = DEV
        elif field.name == "space":
            fields[field.name] = "SALES"
        elif rule.required:
            if field.message_type:
                value = filled(field.message_type)
            else:
                value = {field.TYPE_STRING: "T_TEST", field.TYPE_BYTES: b"{}"}.get(
                    field.type, max(rule.min, 1)
                )
            fields[field.name] = [value] if field.is_repeated else value
    return fields


def fields_ending(suffix):
    return [
        (n, f.name)
        for n, method in METHODS.items()
        for f in method.input_type.fields
        if f.name.endswith(suffix)
    ]


def test_the_walk_reaches_every_rpc_of_every_proto_file():
    names = [module.name for module in pkgutil.iter_modules(v1.__path__) if module.name.endswith("_pb2")]
    files = [importlib.import_module(f"{v1.__name__}.{name}").DESCRIPTOR for name in names]
    declared = [m for file in files for service in file.services_by_name.values() for m in service.methods]
    assert {m.full_name for m in declared} == {m.full_name for m in METHODS.values()}


@pytest.mark.parametrize("name", METHODS)
async def test_every_rpc_needs_a_credential(site, name):
    for credential in (None, "dsp_unknown"):
        assert await site.outcome(name, credential, **filled(METHODS[name].input_type)) == "UNAUTHENTICATED"


@pytest.mark.parametrize("name", sorted(METHODS.keys() - OPEN_TO_ANY_KNOWN_CALLER - FOR_BROWSERS))
async def test_every_rpc_needs_its_scope(site, name):
    assert scope_of(name) in (INSPECT, USE)
    key = site.key(grant(scopes=list({INSPECT, USE} - {scope_of(name)})))
    assert await site.outcome(name, key, **filled(METHODS[name].input_type)) == "PERMISSION_DENIED"


@pytest.mark.parametrize(("name", "field"), fields_ending("environment") + fields_ending("space"))
async def test_every_environment_and_space_in_a_request_is_checked_before_a_tenant_is_asked(
    site, name, field
):
    request = filled(METHODS[name].input_type) | {field: "FINANCE" if field.endswith("space") else PRD}
    scope = USE if name in OPEN_TO_ANY_KNOWN_CALLER else scope_of(name)
    narrow = site.key(grant(scopes=[scope], environments=["DEV"], spaces=["SALES"]))
    assert await site.outcome(name, narrow, **request) == "PERMISSION_DENIED"
    assert not [asked for asked in site.tenant.requests if "FINANCE" in asked.path]
    # The refusal was the policy's: a wider caller gets past it.
    assert await site.outcome(name, site.key(grant(scopes=[scope])), **request) != "PERMISSION_DENIED"


@pytest.mark.parametrize(
    "name", sorted({name for name, _ in fields_ending("target_environment")} | {"ListObjects"})
)
async def test_a_space_must_be_granted_in_each_environment_that_a_request_names(site, name):
    request = filled(METHODS[name].input_type)
    key = site.key(
        grant(environments=["DEV"], spaces=["SALES"]), grant(environments=["PRD"], spaces=["FINANCE"])
    )
    for field in [field for field in request if field.endswith("environment")]:
        assert await site.outcome(name, key, **request | {field: PRD}) == "PERMISSION_DENIED"
