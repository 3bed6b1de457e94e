import pytest

from sap_backend.access.policy import Policy
from sap_backend.domain.errors import SetupRequired
from sap_backend.plumbing.yaml_files import parse_yaml


@pytest.mark.parametrize("text", ["%YAML 1.3\n---\n", "---\n\n%YAML 1.3\n---\n", '"\\U99999999', "{*: all}"])
def test_whatever_the_parser_chokes_on_is_an_error_in_the_file(text):
    with pytest.raises(SetupRequired, match=r"policy\.yaml, line \d"):
        parse_yaml(text, Policy, "policy.yaml")


def test_a_repeated_anchor_prints_nothing():
    assert parse_yaml("grants: &a []\napi_keys: &a []", Policy, "policy.yaml") == Policy()
