"""The invented company that mock mode serves."""

from typing import Literal

from sap_backend.sandbox.company.starter import add_starter
from sap_backend.sandbox.content import Content


def company(environment: Literal["DEV", "PRD"]) -> Content:
    content = Content()
    add_starter(content)
    return content
