"""What runs in the page's workers. On Linux the kernel keeps them, and all that they start, to the served folder."""

import contextlib
import json
import os
import re

from subfloor.host import cache, landlock, parallel
from subfloor.host.environment import toolchain_paths
from subfloor.model.errors import SubfloorError
from subfloor.operations.drafts import Workspace
from subfloor.views.document import as_json
from subfloor.web.progress import noting_progress
from subfloor.web.routes import Job

# What Go and Cargo have fetched before. They fetch nothing for the page.
_PACKAGES = ("~/go/pkg/mod", "~/.cargo/registry", "~/.cargo/git", "~/.cargo/config.toml")


def variables(workspace: Workspace) -> dict[str, str]:
    go = {"GOCACHE": os.path.join(cache.folder(), "go"), "GOPROXY": "off", "GOTOOLCHAIN": "local", "GOENV": "off"}
    return {"TMPDIR": workspace.scratch, "SUBFLOOR_CACHE": cache.folder(), "CARGO_NET_OFFLINE": "true", **go}


def confine(workspace: Workspace) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(cache.folder(), mode=0o700, exist_ok=True)
    readable = [workspace.folder, *toolchain_paths(), *map(os.path.expanduser, _PACKAGES)]
    landlock.restrict(readable, [workspace.scratch, cache.folder(), os.devnull])


def answer(job: Job, ask: object, workspace: Workspace, lane: str) -> str:
    try:
        with contextlib.ExitStack() as stack:
            if job.is_long:
                stack.enter_context(parallel.allowed(parallel.default_jobs()))
                stack.enter_context(noting_progress(lane, workspace))
            return as_json(job.answer(*(workspace if hint is Workspace else ask for hint in job.parameters)))
    except OSError as error:
        raise SubfloorError(f"{error}. The page reads only the folder that it serves.") from None


def without_copies(document: str, workspace: Workspace) -> str:
    """In JSON, a draft's copy goes by the name of what it is a copy of."""
    return re.sub(re.escape(json.dumps(workspace.scratch)[1:-1]) + r"(/|\\\\)draft-[0-9a-f]{16}\1", "", document)
