"""Leads a caller through SIGN_IN_REQUIRED within one tool call, if their client can open an address for them.

The client first offers the link, then asks for the code that the browser shows, and then the call is made again. So
the model sees neither. Any other client gets the error, which has the link and says what to do with the code.
"""

import contextlib
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp_types.version import is_version_at_least

from datasphere_api.linking import ENVIRONMENT_FACT, LINK_FACT
from mcp_frontend.server import as_result

Reply = dict[str, Any]
Call = Callable[[str, Mapping[str, Any]], Awaitable[Reply]]

_WITHOUT_SERVER_REQUESTS = "2026-07-28"  # From this revision, the client repeats its call with the answer.
_OPEN, _CODE = "sap_sign_in", "sap_confirmation_code"
_CODE_FORM = {
    "type": "object",
    "properties": {"code": {"type": "string", "title": "Code", "description": "Such as ABCD-2345"}},
    "required": ["code"],
}


@dataclass(frozen=True, slots=True)
class _Question:
    key: str
    environment: str
    params: types.ElicitRequestURLParams | types.ElicitRequestFormParams


async def call_with_sign_in(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams, call: Call
) -> types.CallToolResult | types.InputRequiredResult:
    session = context.session
    can = session.client_capabilities and session.client_capabilities.elicitation
    repeats = is_version_at_least(session.protocol_version, _WITHOUT_SERVER_REQUESTS)
    if not can or can.url is None or not (repeats or session.can_send_request):
        return as_result(await call(params.name, params.arguments or {}))

    # The state comes back from the client. It only names an environment, which the backend checks like any other.
    answers, environment = params.input_responses or {}, params.request_state or ""
    while True:
        step = await _next_step(params, answers, environment, call, can.form is not None)
        if not isinstance(step, _Question):
            return as_result(step)
        if repeats:
            request = types.ElicitRequest(params=step.params)
            return types.InputRequiredResult(
                input_requests={step.key: request}, request_state=step.environment
            )
        answers, environment = {step.key: await _ask_now(context, step)}, step.environment


async def _next_step(
    params: types.CallToolRequestParams,
    answers: Mapping[str, object],
    environment: str,
    call: Call,
    has_forms: bool,
) -> Reply | _Question:
    if _accepted(answers, _OPEN) and has_forms:
        message = "Sign in to SAP in the browser. Then enter the code that its last page shows."
        form = types.ElicitRequestFormParams(message=message, requested_schema=_CODE_FORM)
        return _Question(_CODE, environment, form)
    if entered := _accepted(answers, _CODE):
        code = str((entered.content or {}).get("code", ""))
        linked = await call("link_account", {"environment": environment, "code": code})
        if not linked["success"]:
            return linked
    reply = await call(params.name, params.arguments or {})
    error = reply.get("error", {})
    if answers or LINK_FACT not in error:  # Nobody is asked twice.
        return reply
    environment = error[ENVIRONMENT_FACT]
    message = f"Sign in with your own SAP account, so that {environment} is read with your rights."
    return _Question(_OPEN, environment, types.ElicitRequestURLParams(message=message, url=error[LINK_FACT]))


def _accepted(answers: Mapping[str, object], key: str) -> types.ElicitResult | None:
    answer = answers.get(key)
    return answer if isinstance(answer, types.ElicitResult) and answer.action == "accept" else None


async def _ask_now(context: ServerRequestContext[Any], question: _Question) -> types.ElicitResult:
    session, asked = context.session, question.params
    with contextlib.suppress(MCPError):
        if isinstance(asked, types.ElicitRequestURLParams):
            return await session.elicit_url(
                asked.message, asked.url, secrets.token_hex(16), context.request_id
            )
        return await session.elicit_form(asked.message, asked.requested_schema, context.request_id)
    return types.ElicitResult(action="cancel")
