"""One tool call: arguments in, one RPC, and the reply's envelope out."""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import structlog
from google.protobuf.descriptor import MethodDescriptor

from datasphere_api.arguments import invalid, to_request
from datasphere_api.errors import CallError
from datasphere_api.linking import ENVIRONMENT_FACT, LINK_FACT
from datasphere_api.plain import spellings, to_plain
from datasphere_api.services import methods, snake_case
from datasphere_api.tools import ASK_SCHEMA, TOOLS, USE, is_served_under, tools_for
from mcp_frontend.call_metadata import CallMetadata
from mcp_frontend.link import BackendLink

Reply = dict[str, Any]
OnProgress = Callable[[float, float, str], Awaitable[None]]

_METHODS = {snake_case(method.name): method for method in methods()}
_PROGRESS_SECONDS = 0.5
_MAX_ECHO_LENGTH = 256
# Hosts start a server with few of the user's variables, so a terminal may see nothing wrong.
_HOSTS_ENVIRONMENT = (
    " If that finds nothing to mend, have your MCP client pass your terminal's PATH, HTTPS_PROXY, "
    "DSP_ENV_FILE and XDG_ variables to this server."
)

log = structlog.wrap_logger(
    structlog.WriteLogger(sys.stderr),
    processors=[
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.JSONRenderer(),
    ],
).bind()


class Calls:
    def __init__(self, link: BackendLink, keep_log: bool = True) -> None:
        self.link = link
        self._keep_log = keep_log

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        call_metadata: CallMetadata,
        on_progress: OnProgress | None = None,
        scope: str | None = None,
    ) -> Reply:
        """Never raises: a failure is a reply too. Encode the reply with msgspec.

        With `scope`, only the tools of that endpoint can be called.
        """
        started, outcome = time.monotonic(), "CANCELLED"
        reply: Reply = {"success": True} | {
            name: _echo(arguments.get(name)) for name in ("environment", "space")
        }
        try:
            method, given = await self._rpc_for(tool, arguments, scope)
            request = to_request(method.input_type, given)
            reply |= _as_understood(request)
            data = to_plain(await self._ask(method, request, call_metadata, on_progress))
            warnings = data.pop("warnings")
            outcome = "OK"
            return reply | {"data": data, "warnings": warnings}
        except CallError as error:
            outcome = error.code
            failure = {"code": error.code, "message": error.message}
            is_started_by_a_host = scope and self.link.is_private and call_metadata.credential is None
            if is_started_by_a_host and "`datasphere-backend " in error.message:
                failure["message"] += _HOSTS_ENVIRONMENT
            failure |= {
                fact: error.facts[fact] for fact in (LINK_FACT, ENVIRONMENT_FACT) if fact in error.facts
            }
            return reply | {
                "success": False,
                "data": None,
                "error": failure,
                "warnings": self.link.standing_warnings,
            }
        finally:
            if self._keep_log:
                milliseconds = round((time.monotonic() - started) * 1000, 1)
                name = tool if tool in TOOLS else "other"
                log.info(
                    "tool call",
                    request_id=call_metadata.request_id,
                    tool=name,
                    outcome=outcome,
                    ms=milliseconds,
                )

    async def published(self, call_metadata: CallMetadata) -> dict[str, dict[str, Any]]:
        """The caller's run_ and ask_ tools, described like those in TOOLS.

        Raises:
            CallError
        """
        method = _METHODS["list_published"]
        listed = await self.link.call(method, to_request(method.input_type, {}), call_metadata)
        return {
            t.name: {"description": t.description, "inputSchema": json.loads(t.input_schema)}
            for t in listed.items
        }

    async def offered(self, call_metadata: CallMetadata) -> list[str]:
        """Of the tools that the backend's settings turn on, those that the caller can use. Raises: CallError"""
        method = _METHODS["identify_caller"]
        caller = await self.link.call(method, to_request(method.input_type, {}), call_metadata)
        return list(caller.offered_tools)

    async def _rpc_for(
        self, tool: str, arguments: Mapping[str, Any], scope: str | None
    ) -> tuple[MethodDescriptor, Mapping[str, Any]]:
        await self.link.greeting()  # So that even a refusal carries the backend's standing warnings.
        if tool in TOOLS and (scope is None or is_served_under(tool, scope)):
            return _METHODS[tool], arguments
        if scope in (None, USE) and tool.startswith("run_"):
            return _METHODS["run_tool"], {"tool": tool, "inputs": dict(arguments)}
        if scope in (None, USE) and tool.startswith("ask_"):
            if not arguments.keys() <= ASK_SCHEMA["properties"].keys():
                raise invalid(f"The arguments are: {', '.join(ASK_SCHEMA['properties'])}.")
            return _METHODS["ask_agent"], {**arguments, "tool": tool}
        raise invalid(
            f"There is no such tool. The tools are: {', '.join(tools_for(scope) if scope else TOOLS)}."
        )

    async def _ask(
        self,
        method: MethodDescriptor,
        request: Any,
        call_metadata: CallMetadata,
        on_progress: OnProgress | None,
    ) -> Any:
        if not on_progress or "refresh" not in method.input_type.fields_by_name:
            return await self.link.call(method, request, call_metadata)
        reporter = asyncio.create_task(
            self._report_progress(_as_understood(request), call_metadata, on_progress)
        )
        try:
            return await self.link.call(method, request, call_metadata)
        finally:
            reporter.cancel()

    async def _report_progress(
        self, arguments: Mapping[str, Any], call_metadata: CallMetadata, on_progress: OnProgress
    ) -> None:
        method = _METHODS["get_index_progress"]
        request = to_request(method.input_type, {"environment": arguments.get("environment")})
        reported = -1.0
        with contextlib.suppress(CallError):
            while True:
                await asyncio.sleep(_PROGRESS_SECONDS)
                progress = await self.link.call(method, request, call_metadata)
                # MCP wants each report to be further along than the last.
                if progress.total and progress.done > reported:
                    reported = progress.done
                    await on_progress(progress.done, progress.total, f"Indexing {progress.space}".strip())


def _as_understood(request: Any) -> Reply:
    """The environment and space that the answer is about, however they were written."""
    field = request.DESCRIPTOR.fields_by_name.get("environment")
    if not field:
        return {}
    space = _echo(getattr(request, "space", "") or None)
    return {"environment": spellings(field.enum_type).get(request.environment), "space": space}


def _echo(value: object) -> str | None:
    return (
        value if isinstance(value, str) and len(value) <= _MAX_ECHO_LENGTH and value.isprintable() else None
    )
