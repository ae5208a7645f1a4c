"""The tools over the Model Context Protocol, on standard input and output."""

import json
import threading
from typing import Any

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from subfloor.tools.tool import Tool
from subfloor.tools.toolbox import GUIDANCE, Toolbox
from subfloor.version import __version__

_AT_ONCE = 4


def _described(tool: Tool, allow_run: bool) -> types.Tool:
    # Compiling a Triton file runs it.
    runs = tool.effect == "runs code" or (tool.effect == "compiles" and allow_run)
    hints = types.ToolAnnotations(read_only_hint=not runs, destructive_hint=runs, open_world_hint=runs)
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema, annotations=hints)


async def _serve(toolbox: Toolbox) -> None:
    limiter = anyio.CapacityLimiter(_AT_ONCE)

    async def list_tools(context: Any, parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_described(t, toolbox.rules.allow_run) for t in toolbox.tools.values()])

    async def call_tool(context: Any, parameters: types.CallToolRequestParams) -> types.CallToolResult:
        stop, text = threading.Event(), json.dumps(parameters.arguments or {})
        try:
            reply = await anyio.to_thread.run_sync(
                lambda: toolbox.call(parameters.name, text, stop=stop), abandon_on_cancel=True, limiter=limiter
            )
        finally:
            stop.set()  # The client may have cancelled, or gone.
        return types.CallToolResult(content=[types.TextContent(type="text", text=reply.text)], is_error=reply.is_error)

    server = Server(
        "subfloor", version=__version__, instructions=GUIDANCE, on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())


def serve(toolbox: Toolbox) -> None:
    """Until the client closes standard input."""
    anyio.run(_serve, toolbox)
