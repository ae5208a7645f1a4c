"""The child that answers jobs. On Linux the kernel keeps it, and all that it starts, to the served folder."""

import contextlib
import gc
import json
import os
import pickle
import re
import resource
from collections.abc import Callable

from subfloor.host import cache, landlock, resident, worker
from subfloor.model.errors import SubfloorError
from subfloor.operations.drafts import NeedsClick, Workspace
from subfloor.views.document import as_json

_MAX_MEMORY = 16 << 30


def _answer(job: bytes) -> bytes:
    """Three digits of HTTP status, then JSON."""
    answer, ask, workspace = pickle.loads(job)
    try:
        status, text = 200, as_json(answer(ask, workspace))
    except NeedsClick as error:
        status, text = 403, json.dumps({"error": str(error), "needs_click": True})
    except SubfloorError as error:
        status, text = 400, json.dumps({"error": str(error)})
    except MemoryError:
        status, text = 400, json.dumps({"error": "Out of memory. Choose one function, or one target."})
    except OSError as error:
        status, text = 400, json.dumps({"error": f"{error}. The page reads only the folder that it serves."})
    except Exception as error:
        status, text = 500, json.dumps({"error": f"Internal error: {error!r}. Please report it."})
    # A copy goes by the name of what it is a copy of.
    text = re.sub(re.escape(json.dumps(workspace.scratch)[1:-1]) + "/draft-[0-9a-f]{16}/", "", text)
    return f"{status}{text}".encode()


def _prepare(greeting: bytes) -> Callable[[bytes], bytes]:
    workspace: Workspace = pickle.loads(greeting)
    with contextlib.suppress(OSError):
        os.makedirs(cache.folder(), mode=0o700, exist_ok=True)
    with contextlib.suppress(ValueError, OSError):  # It is lower already.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))
    landlock.restrict([workspace.folder, *worker.toolchain_paths()], [workspace.scratch, cache.folder(), os.devnull])
    gc.set_threshold(200_000)
    return _answer


if __name__ == "__main__":
    resident.serve(_prepare)
