"""The file system as it is but for one file, made of links, for a compiler that finds its files by relative paths."""

import os
from contextlib import suppress
from pathlib import Path

from subfloor.host.files import save
from subfloor.model.errors import SubfloorError
from subfloor.toolchains.mirror import mirrored


class Overlay:
    """Its paths stay the same from one version to the next, so that a package's dependencies are built once."""

    def __init__(self, root: str, given: str, patched: str) -> None:
        paths = [Path(os.path.realpath(path)) for path in (given, patched)]
        self.input, self.patched = (mirrored(root, str(path)) for path in paths)
        folders = {folder for path in paths for folder in path.parents}
        try:
            for folder in sorted(folders):
                os.makedirs(mirrored(root, str(folder)), exist_ok=True)
                for entry in {*_entries(folder), *(path for path in paths if path.parent == folder)}:
                    if entry not in folders and entry != paths[1]:
                        os.symlink(entry, mirrored(root, str(entry)), entry.is_dir())
        except OSError as error:
            raise SubfloorError(f"Cannot make the links to build a patched crate: {error.strerror}.") from None

    def put(self, text: str) -> None:
        save(*os.path.split(self.patched), text.encode(errors="surrogateescape"))


def _entries(folder: Path) -> list[Path]:
    """Those that can be seen."""
    with suppress(OSError):
        return [entry for entry in folder.iterdir() if os.path.exists(entry)]
    return []
