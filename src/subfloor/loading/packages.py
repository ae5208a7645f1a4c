"""The built files in a wheel, any other zip file, or a folder. No member's name is ever used as a path to write to."""

import io
import os
import re
import stat
import struct
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import IO, cast

from subfloor.formats.binary import damaged
from subfloor.host.files import MAX_TEXT_BYTES, Spool, map_file, release
from subfloor.loading.containers import HEAD_BYTES, reader_for
from subfloor.loading.pieces import Blob
from subfloor.model.errors import DamagedError, SubfloorError
from subfloor.model.program import Unread

MAX_UNPACKED_BYTES = 32 << 30
MAX_MEMBERS = 200_000
MAX_RATIO, _RATIO_FROM = 100, 1 << 30
_CHUNK = 1 << 20
_MAPPED_FROM = 4 << 20  # A mapping holds a descriptor, and a cache folder can have thousands of small files.
_RELEASE_EVERY = 64 << 20
_ZIP = b"PK\x03\x04"
_BUILT_NAME = re.compile(r"(?!\._).*\.(so(\.\d+)*|dylib|dll|pyd|o|cubin|fatbin|hsaco)")  # ._x is macOS's note on x.
_UNRECOGNISED = "it is named like a built file, but is empty, corrupt, or in no format that subfloor reads"

Member = tuple[str, Blob | Unread]


class _LimitError(DamagedError):
    """Refuses the whole input, where other damage costs only one member."""


class _Reader(io.RawIOBase):
    """A view as a file, without the copy that BytesIO makes."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._at = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._at, len(self._data))[whence]
        if position < 0:
            raise OSError(position)
        self._at = position
        return position

    def read(self, size: int = -1) -> bytes:
        part = bytes(self._data[self._at : None if size < 0 else self._at + size])
        self._at += len(part)
        if self._at % _RELEASE_EVERY < len(part):
            release(self._data)
        return part


def members(path: str) -> list[Member]:
    """Each with its name in the input."""
    package = _Package(path)
    return package.folder() if os.path.isdir(path) else package.unzip(Blob(map_file(path), path), "", path)


def _is_wanted(name: str, head: bytes, size: int) -> bool:
    is_ptx = name.endswith(".ptx") and size <= MAX_TEXT_BYTES and b".version" in head
    is_triton_ir = name.endswith(".ttir") and size <= MAX_TEXT_BYTES
    return is_ptx or is_triton_ir or head.startswith(_ZIP) or reader_for(memoryview(head)) is not None


def _has_lost_its_head(name: str, head: bytes) -> bool:
    """For a file that no reader knows. Text by such a name is a linker script, or stands for a link."""
    return (not head or 0 in head) and bool(_BUILT_NAME.fullmatch(os.path.basename(name)))


def _is_listed_whole(archive: zipfile.ZipFile, tail: bytes) -> bool:
    """The library stops at the end of the directory, however many members that has skipped."""
    at = tail.rfind(b"PK\x05\x06")
    return int.from_bytes(tail[at + 10 : at + 12], "little") in (len(archive.infolist()) & 0xFFFF, 0xFFFF)


class _Package:
    """The limits are for the input as a whole, however its zip files are nested."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._members = self._unpacked = self._packed = 0

    def _refuse(self, excess: str) -> _LimitError:
        return _LimitError(f"{self._path} {excess}. Give the built files in it one by one.")

    def _count(self, number: int) -> None:
        if self._members + number > MAX_MEMBERS:
            raise self._refuse(f"has more than {MAX_MEMBERS:,} files, which is the limit")

    def _weigh(self, size: int) -> None:
        self._unpacked += size
        if self._unpacked > MAX_UNPACKED_BYTES:
            raise self._refuse(f"unpacks to {self._unpacked:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}")

    def unzip(self, blob: Blob, prefix: str, outer: str) -> list[Member]:
        tail = bytes(blob.data[-(1 << 16) - 128 :])
        if 0 <= (at := tail.rfind(b"PK\x06\x06")) < len(tail) - 56:  # Listing millions of members takes long itself.
            self._count(struct.unpack_from("<Q", tail, at + 32)[0])
        try:
            archive = zipfile.ZipFile(cast(IO[bytes], _Reader(blob.data)))
        except MemoryError:
            raise
        except Exception:  # The library lets many types through, and all mean the same here.
            raise damaged(blob.where) from None
        if not _is_listed_whole(archive, tail):
            raise damaged(blob.where)
        entries = [e for e in archive.infolist() if e.file_size or e.CRC or _has_lost_its_head(e.filename, b"")]
        self._count(len(archive.infolist()))
        self._members += len(archive.infolist())
        self._packed += 0 if blob.depth else len(blob.data)
        self._weigh(sum(entry.file_size for entry in entries))
        if self._unpacked > max(_RATIO_FROM, MAX_RATIO * self._packed):
            raise self._refuse(f"unpacks to more than {MAX_RATIO} times its size, which is the limit")
        places: list[tuple[str, str, slice | Unread]] = []
        with closing(Spool()) as spool:
            for entry in entries:
                name, where = prefix + entry.filename, f"{outer}({prefix}{entry.filename})"
                try:
                    with archive.open(entry) as file:
                        head = file.read(HEAD_BYTES)
                        if _is_wanted(name, head, entry.file_size):
                            places.append(
                                (name, where, spool.add(chain([head], iter(partial(file.read, _CHUNK), b""))))
                            )
                        elif len(head) < min(entry.file_size, HEAD_BYTES):
                            raise ValueError(name)
                        elif _has_lost_its_head(name, head):
                            places.append((name, where, Unread(where, entry.file_size, _UNRECOGNISED)))
                except (SubfloorError, MemoryError):
                    raise
                except Exception:
                    reason = "it is encrypted" if entry.flag_bits & 1 else "it is corrupt, or packed in an unknown way"
                    places.append((name, where, Unread(where, entry.file_size, reason)))
            data = spool.mapped()
        try:
            found = [
                (name, at if isinstance(at, Unread) else blob.inside(data[at], where)) for name, where, at in places
            ]
        except DamagedError as error:
            raise _LimitError(str(error)) from None
        return self._completed(found, outer)

    def _files(self, unread: list[Member]) -> Iterator[tuple[str, str, int]]:
        """Links to folders are not followed, and a file that has several names goes by its own."""

        def report(error: OSError) -> None:
            where = str(error.filename)
            unread.append(
                (os.path.relpath(where, self._path), Unread(where, 0, f"it cannot be read: {error.strerror}"))
            )

        paths = []
        for folder, folders, names in os.walk(self._path, onerror=report):
            folders[:] = sorted(set(folders) - {".git"})
            self._count(len(names) + len(folders))
            self._members += len(names) + len(folders)
            paths += [os.path.join(folder, name) for name in sorted(names)]
        seen = set()
        for path in sorted(paths, key=os.path.islink):
            try:
                status = os.stat(path)
            except OSError as error:
                if not os.path.islink(path):
                    report(error)
                continue
            if stat.S_ISREG(status.st_mode) and (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                yield os.path.relpath(path, self._path), path, status.st_size

    def folder(self) -> list[Member]:
        found: list[Member] = []
        small = []
        with closing(Spool()) as spool:
            for name, path, size in self._files(found):
                try:
                    with open(path, "rb") as file:
                        head = file.read(HEAD_BYTES)
                        if not _is_wanted(name, head, size):
                            if _has_lost_its_head(name, head):
                                found.append((name, Unread(path, size, _UNRECOGNISED)))
                            continue
                        if size < _MAPPED_FROM:
                            self._weigh(size)
                            small.append((name, path, spool.add([head, file.read(_MAPPED_FROM)])))
                        else:
                            found.append((name, Blob(map_file(path), path, path)))
                except OSError as error:
                    found.append((name, Unread(path, size, f"it cannot be read: {error.strerror}")))
            data = spool.mapped()
        found += [(name, Blob(data[at], path, path)) for name, path, at in small]
        return self._completed(sorted(found, key=lambda member: member[0]), "")

    def _completed(self, found: list[Member], outer: str) -> list[Member]:
        """With zip files opened, and each kernel given the PTX and IR that lie beside it, as in Triton's cache."""
        texts = {name[:-4]: blob for name, blob in found if name.endswith(".ptx") and isinstance(blob, Blob)}
        irs = {name[:-5]: blob for name, blob in found if name.endswith(".ttir") and isinstance(blob, Blob)}
        completed: list[Member] = []
        for name, member in found:
            if (
                name.endswith(".ttir")
                and isinstance(member, Blob)
                and not _is_wanted("", bytes(member.data[:HEAD_BYTES]), 0)
            ):
                continue
            if isinstance(member, Blob) and name.endswith((".cubin", ".hsaco")) and name[:-6] in irs:
                member = member._replace(triton_ir=bytes(irs[name[:-6]].data))
            if isinstance(member, Blob) and member.data[:4] == _ZIP:
                try:
                    if outer:
                        completed += self.unzip(member, f"{name}/", outer)
                    else:
                        completed += [(f"{name}/{inner}", blob) for inner, blob in self.unzip(member, "", member.where)]
                except _LimitError:
                    raise
                except DamagedError as error:
                    completed.append((name, Unread(member.where, len(member.data), str(error))))
            elif isinstance(member, Blob) and name.endswith(".cubin") and name[:-6] in texts:
                completed.append((name, member._replace(ptx=bytes(texts[name[:-6]].data))))
            else:
                completed.append((name, member))
        return completed
