import os
import sys
from typing import NoReturn

from subfloor.agent.secrets import Secrets
from subfloor.agent.toolbox import Toolbox
from subfloor.cli.toolbox import ToolOptions, rules_of
from subfloor.host.files import scratch_folder
from subfloor.host.tools import install_extra
from subfloor.model.errors import SubfloorError


def answer(options: ToolOptions) -> NoReturn:
    try:
        from subfloor.agent.mcp_server import serve
    except ImportError:
        raise SubfloorError(f"`mcp` needs version 2 of the mcp package. To get it: {install_extra('mcp')}.") from None
    rules = rules_of(options)
    with scratch_folder() as scratch:
        toolbox = Toolbox(rules, scratch, Secrets([os.environ.get("OPENAI_API_KEY", "").strip()]))
        if sys.stdin.isatty():
            print("Waiting for an MCP client on standard input. Ctrl-D ends it.", file=sys.stderr)
        serve(toolbox)
    sys.exit(0)  # Standard output is the protocol's, so there is no report.
