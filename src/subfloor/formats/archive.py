"""Static libraries, in the GNU, BSD and thin forms."""

import os
import struct
from collections.abc import Iterator

from subfloor.formats.binary import cut, parsing
from subfloor.host.files import map_file

MAGIC, THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"


def _last_indexed(name: bytes, table: memoryview) -> int:
    """Where the last member that defines a symbol starts, if this member is the index."""
    code, size = ("Q", 8) if b"64" in name else ("I", 4)
    if table and name in (b"/", b"/SYM64/"):
        count = int.from_bytes(table[:size], "big")
        return max(struct.unpack_from(f">{count}{code}", table, size), default=0)
    if table and name.startswith(b"__.SYMDEF"):
        count = int.from_bytes(table[:size], "little") // size
        if size * count < len(table):  # Otherwise it is big-endian, and so for no processor that is read here.
            return max(struct.unpack_from(f"<{count}{code}", table, size)[1::2], default=0)
    return 0


def members(data: memoryview, where: str) -> Iterator[tuple[str, memoryview]]:
    thin = data[:8] == THIN_MAGIC
    at, long_names = 8, b""
    with parsing(where):
        while at < len(data):
            header = bytes(cut(data, at, 60))
            name, size = header[:16].rstrip(), int(header[48:58])
            if header[58:] != b"`\n":
                raise ValueError(at)
            is_table = name in (b"/", b"//", b"/SYM64/") or name.startswith(b"/<")
            content = cut(data, at + 60, size if is_table or not thin else 0)
            is_first, at = at == 8, at + 60 + len(content) + len(content) % 2
            if name == b"//":
                long_names = bytes(content).replace(b"\0", b"\n")
            elif name.startswith(b"#1/"):
                name, content = bytes(cut(content, 0, int(name[3:]))).rstrip(b"\0"), content[int(name[3:]) :]
            elif name.startswith(b"/") and not is_table:
                start = int(name[1:].rstrip(b" /"))
                name = long_names[start : long_names.index(b"\n", start)]
            # A file that is cut off between two members looks whole, but for its index.
            if is_first and _last_indexed(name, content) >= len(data):
                raise ValueError(name)
            if not is_table and not name.startswith(b"__.SYMDEF"):
                text = name.removesuffix(b"/").decode(errors="replace")
                yield text, map_file(os.path.join(os.path.dirname(where), text)) if thin else content
