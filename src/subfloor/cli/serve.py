import json
import sys
from typing import Annotated, NamedTuple, NoReturn

from subfloor.cli.options import Json
from subfloor.host.tools import install_extra
from subfloor.model.errors import SubfloorError
from subfloor.operations.fields import Option
from subfloor.operations.options import DURATION
from subfloor.views.text import harmless


class Options(NamedTuple):
    path: Annotated[str, Option("FILE|FOLDER", "a file to open and follow, or the folder to serve")] = "."
    port: Annotated[int | None, Option("--port N", "default: 8642, or any free one if that is taken")] = None
    timeout: Annotated[
        float | None, Option("--timeout SECONDS", "the longest that one request may take", bounds=DURATION)
    ] = None
    json: Json = False


def answer(options: Options) -> NoReturn:
    def announce(link: str, folder: str) -> None:
        text = f"Serving {harmless(folder)}. Ctrl-C stops it. Open this link, and keep it to yourself:\n\n  {link}\n"
        print(json.dumps({"url": link, "folder": folder}) if options.json else text, flush=True)

    try:
        from subfloor.web.server import serve

        serve(options.path, options.port, options.timeout, announce)
    except ModuleNotFoundError as error:
        raise SubfloorError(f"The live page needs {error.name}. Install it with: {install_extra('web')}") from None
    sys.exit(0)
