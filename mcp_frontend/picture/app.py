"""The picture as an MCP App: its resource, and the tool that only the page calls."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.server.apps import APP_MIME_TYPE, EXTENSION_ID, client_supports_apps

from mcp_frontend.picture import DRAWN_TOOLS
from mcp_frontend.picture.document import document

if TYPE_CHECKING:
    from mcp_frontend.picture.answer import Call

EXTENSIONS: dict[str, dict[str, Any]] = {EXTENSION_ID: {}}
RESOURCE = types.Resource(
    uri="ui://datasphere-mcp/lineage.html",
    name="lineage_picture",
    description="Draws lineage, spaces, impacts and how a column is made.",
    mime_type=APP_MIME_TYPE,
)
DRAW = types.Tool(
    name="draw_lineage",
    description="Used by the lineage picture alone. Call the tool itself instead.",
    input_schema={
        "type": "object",
        "properties": {
            "tool": {"type": "string", "enum": list(DRAWN_TOOLS)},
            "arguments": {"type": "object"},
        },
        "required": ["tool", "arguments"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True, destructive_hint=False, open_world_hint=False),
    _meta={"ui": {"visibility": ["app"]}},
)


def with_picture(tools: list[types.Tool], context: ServerRequestContext[Any]) -> list[types.Tool]:
    # Stateless HTTP before 2026-07-28 forgets what the client can do, and web hosts connect that way.
    if context.session.client_capabilities is not None and not client_supports_apps(context):
        return tools
    linked = {"meta": {"ui": {"resourceUri": RESOURCE.uri}}}
    return [*(tool.model_copy(update=linked) if tool.name in DRAWN_TOOLS else tool for tool in tools), DRAW]


def read() -> types.ReadResourceResult:
    page = types.TextResourceContents(
        uri=RESOURCE.uri, mime_type=APP_MIME_TYPE, text=document(), _meta={"ui": {"prefersBorder": True}}
    )
    return types.ReadResourceResult(contents=[page])


async def draw(given: Mapping[str, Any], call: "Call") -> types.CallToolResult:
    from mcp_frontend.picture.answer import NotDrawn
    from mcp_frontend.picture.scene import scene_of

    tool, arguments = given.get("tool"), given.get("arguments")
    if len(given) != 2 or tool not in DRAWN_TOOLS or not isinstance(arguments, dict):
        return _said(f"INVALID_ARGUMENT: Give tool ({' or '.join(DRAWN_TOOLS)}) and its arguments.", True)
    try:
        scene = await scene_of(tool, arguments, call)
    except NotDrawn as error:
        return _said(str(error), True)
    # A host keeps _meta from the model, even a host that shows it this tool.
    return _said("The picture is laid out.", False, {"datasphere-mcp/scene": scene})


def _said(text: str, failed: bool, meta: dict[str, Any] | None = None) -> types.CallToolResult:
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)], is_error=failed, _meta=meta
    )
