"""What lies at each address of an image: a function, a variable, or constant data with its content."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from subfloor.features.diff.lines import Beyond, Link, Reference, digest
from subfloor.features.diff.relocations import Patched, fixed_ranges, loader_places, patched_places, thread_data_places
from subfloor.formats.image import Image, Segment, Symbol
from subfloor.model.instruction import Instruction
from subfloor.model.names import short_name
from subfloor.model.parts import Parts
from subfloor.model.program import Function, Unit
from subfloor.model.syntax import Syntax

OWN_THREAD_DATA = "thread-local data"

_MAX_DEPTH = 3
_MAX_BIAS = 64
_LEAST_TEXT = 2  # One letter and a zero may as well start a table of numbers.
_MAX_SHOWN = 28
_NUMBERED = re.compile(r"\.llvm\.\d+|\.\d+(?=\.|$)|(?<=17h)[0-9a-f]{16}(?=E)|(?<=Cs)[0-9A-Za-z]{8,12}_")
_PRIVATE = re.compile(r"(\d+)(_(?:GLOBAL__N_|INTERNAL)_[0-9a-f]{8}_\d+_)")
_STATIC = re.compile(r"^__nv_static_\d+__[0-9a-f]{8}_\d+_\w+?_[0-9a-f]{8}(_\d+)?_(?=_Z)")
_TEXT = re.compile(rb"[\t\n\r\x1b -~\x80-\xf4]{0,4096}\0")
_DATA = re.compile(r"\.l?(ro|r|t)?data(?!\$z)|.*__(const|cstring|literal\d+|data)$")
_LABELS = ("$", ".L", "ltmp", "l_", "L_")


def without_path_hash(name: str) -> str:
    """CUDA names what is private to a file after a hash of its path."""
    while found := _PRIVATE.search(name):
        # The number before it is its length, but may run on from the end of another name.
        lengths = (int(found[1][skip:]) for skip in reversed(range(len(found[1]))))
        length = next((n for n in lengths if n >= len(found[2])), len(found[2]))
        name = name[: found.end(1) - len(str(length))] + "12_GLOBAL__N_1" + name[found.end(1) + length :]
    return _STATIC.sub("", name)


def steady_names(names: Iterable[str]) -> dict[str, str]:
    """Each name without the serial numbers and hashes that compilers add, where it stays unique."""
    plain = {name: _NUMBERED.sub("", without_path_hash(name)) for name in names}
    uses = Counter(plain.values())
    return {name: short if uses[short] == 1 else name for name, short in plain.items()}


def function_names(unit: Unit) -> dict[int, str]:
    """By entry. A name that two functions share identifies neither."""
    uses = Counter(function.symbol for function in unit.functions if function.named)
    steady = steady_names(uses)
    return {f.entry: steady[f.symbol] if f.named and uses[f.symbol] == 1 else "" for f in unit.functions}


def preview(data: bytes, is_whole_value: bool) -> str:
    if is_whole_value and len(data) <= 8:
        return f"={int.from_bytes(data, 'little'):#x}"
    text = data.rstrip(b"\0")
    if not is_whole_value and text and re.fullmatch(rb"[\t\n\r -~]+", text):
        return '"' + ascii(text[:_MAX_SHOWN].decode())[1:-1] + "..." * (len(text) > _MAX_SHOWN) + '"'
    return f"={data[:8].hex()}..#{digest(text)[:4]}"


class Places:
    def __init__(self, unit: Unit, image: Image, syntax: Syntax) -> None:
        self.unit = unit
        self.image = image
        self.patched = patched_places(image, syntax)
        self.fixed = fixed_ranges(image)
        self._syntax = syntax
        self._loaded = loader_places(image)
        self._names = function_names(unit)
        self._known: dict[tuple[int, int, int], Reference] = {}
        self._seen: set[tuple[int, int]] = set()
        objects = {
            symbol.address: symbol
            for symbol in sorted(image.symbols, key=lambda s: (s.size, s.is_global, s.name))
            if not symbol.is_function and symbol.address not in self._names
            if symbol.size or not (symbol.name.startswith(_LABELS) or image.is_code(symbol.address))
        }
        self._objects = [objects[address] for address in sorted(objects)]
        self._object_starts = sorted(objects)
        self._object_names = {s.name: _NUMBERED.sub("", without_path_hash(s.name)) for s in self._objects}
        self._uses = Counter(self._object_names[symbol.name] for symbol in self._objects)
        self._parts = Parts(unit.functions)
        self._externals = sorted(image.externals)

    def is_fixed_address(self, number: int) -> bool:
        return any(number in part for part in self.fixed)

    @cached_property
    def _pointers(self) -> dict[int, int]:
        found = dict(self.image.pointers)
        if self.fixed:
            low, high = min(part.start for part in self.fixed), max(part.stop for part in self.fixed)
            for segment in self.image.segments:
                skip = -segment.address % 8
                data = bytes(segment.data[skip:]) if not segment.executable else b""
                for n, word in enumerate(memoryview(data[: len(data) & ~7]).cast("Q")):
                    if low <= word < high and self.is_fixed_address(word):
                        found.setdefault(segment.address + skip + 8 * n, word)
        return found

    @cached_property
    def _filled(self) -> list[int]:
        return sorted({*self._pointers, *self.image.slots, *self.image.resolved, *self._loaded})

    @cached_property
    def _starts(self) -> list[int]:
        absolute = (place.absolute for place in self.patched.values() if place.absolute is not None)
        symbols = (*(symbol.address for symbol in self.image.symbols), *self.image.data_marks)
        code = (segment for segment in self.image.segments if segment.executable)
        taken = (at for segment in code for at in self._syntax.taken(segment.data, segment.address, bool(self.fixed)))
        return sorted({*taken, *self._pointers.values(), *symbols, *absolute, *self._names})

    def patches(self, instruction: Instruction) -> list[Patched]:
        if not self.patched:
            return []
        return [self.patched[at] for at in range(instruction.address, instruction.end) if at in self.patched]

    def named_by(self, instruction: Instruction, address: int, size: int) -> Reference:
        """The relocation knows better than the address which symbol is meant, when the offset reaches outside it."""
        patches = self.patches(instruction)
        patch = next((patch for patch in patches if patch.base is not None), None)
        if patch and patch.base is not None and patch.name:
            if patch.is_undefined:
                return _external(patch.name, address - patch.base)
            symbol = self._object_at(patch.base)
            if symbol and symbol.size and symbol.name == patch.name and not 0 <= address - patch.base < symbol.size:
                return _moved(self.at(patch.base, 0), address - patch.base)
        return self.at(address, size)

    def at(self, address: int, size: int, depth: int = 0) -> Reference:
        """With a size, that many bytes are read; with 0, the address is taken, and any of the object may be."""
        key = address, size, depth
        if key not in self._known:
            self._known[key] = self._describe(address, size, depth)
        return self._known[key]

    def thread_local(self, patch: Patched) -> Reference:
        """The value that each thread starts with."""
        held = self._content(patch.initial.start, patch.initial.stop, 0, True)
        return held._replace(labels=()) if held.content else Reference("")

    @cached_property
    def thread_data(self) -> str:
        """What each thread's variables start as."""
        pieces = (
            range(max(part.start, segment.address), min(part.stop, segment.end))
            for part in thread_data_places(self.image)
            for segment in self.image.segments
        )
        seen, self._seen = self._seen, set()  # No instruction was seen to read it.
        contents = [self._content(piece.start, piece.stop, 0, False).content for piece in pieces if piece]
        self._seen = seen
        return digest(contents) if any(contents) else ""

    def type_at(self, address: int, is_indirect: bool) -> Reference:
        """A C++ type, by its description."""
        if not is_indirect:
            return self.at(address, 0)
        self.cover(address, 8)
        return self._slot(address, 0) or self.at(address, 8)

    def _describe(self, address: int, size: int, depth: int) -> Reference:
        image = self.image
        segment = image.segment_at(address)
        is_table = segment is None or "got" in segment.name or "_ptr" in segment.name
        if (is_table or (size == 8 and segment and not segment.writable)) and (slot := self._slot(address, depth)):
            self.cover(address, 8)
            return slot._replace(shown=slot.shown + "@GOT" * is_table)
        symbol = self._object_at(address)
        if segment and segment.executable and not size and not symbol and (code := self._code(address)):
            return code
        if segment is None and symbol is None:
            return self._outside(address, depth)
        offset = address - symbol.address if symbol else 0
        is_variable = segment is None or segment.writable
        name = self._object_names[symbol.name] if symbol and (is_variable or symbol.is_global) else ""
        is_shared = bool(name) and self._uses[name] > 1
        name += f"+{offset}" if name and offset else ""
        is_open = not (size or symbol or self.patched or (segment and self._is_text(address, segment)))
        link = Link("variable" if is_variable else "constant", address, name, is_shared, depth > 0, is_open)
        label = short_name(symbol.name) + (f"+{offset:#x}" if offset else "") if symbol else ""
        label = "" if label.startswith(_LABELS) else label or (self.unit.describe(address) or "") * is_variable
        if segment is None or (depth and is_variable):
            return Reference(label, "", (link,))
        if size:
            start, stop = address, address + size
        elif symbol and symbol.size:
            start, stop = symbol.address, symbol.address + symbol.size
        else:
            start, stop = address, self._end_of(address, segment)
        held = self._content(start, min(stop, segment.end), depth, bool(size))
        content = f"{held.content}+{address - start}" if held.content else ""
        shown = (
            label if is_variable and not content else label + " " * (held.shown[:1] == '"' and bool(label)) + held.shown
        )
        return Reference(shown, content, (link, *held.links), held.labels)

    def _slot(self, address: int, depth: int) -> Reference | None:
        """What the loader writes at a place."""
        if address in self._loaded:
            symbol, how = self._loaded[address]
            if not symbol:
                return Reference("thread-local", how + self._own_offset(address, how), _external(OWN_THREAD_DATA).links)
            return Reference(symbol, how, _external(symbol).links)
        target, name = self._pointers.get(address), self.image.slots.get(address)
        patch = self.patched.get(address)
        if patch and patch.is_undefined and patch.base is not None and target is not None:
            return _external(patch.name, target - patch.base)
        if name and (target is None or not self._is_defined(target, name)):
            return _external(name)
        if target is None:
            target = self.image.resolved.get(address)
        if target is None:
            return None
        is_table = self.image.segment_at(address) is None or "got" in (self.unit.describe(address) or "").lower()
        if depth >= _MAX_DEPTH:
            is_function = target in self._names
            return (
                self.at(target, 0)
                if is_function
                else Reference("...", "", (Link("constant", target, "", False, True),))
            )
        return self.at(target, 0, depth + (not is_table))

    def _own_offset(self, address: int, how: str) -> str:
        """A module's own thread-local variable has no symbol, only an offset in the word after its slot."""
        is_own = how.startswith(f"{self._syntax.module_relocation}+") and address + 8 not in self._loaded
        return self.image.read(address + 8, 8).hex() if is_own else ""

    def _is_defined(self, address: int, name: str) -> bool:
        symbol = self._object_at(address)
        return address in self._names or bool(symbol and symbol.name == name)

    def _object_at(self, address: int) -> Symbol | None:
        position = bisect_right(self._object_starts, address)
        symbol = self._objects[position - 1] if position else None
        return symbol if symbol and address < symbol.address + max(symbol.size, 1) else None

    def _code(self, address: int) -> Reference | None:
        start, stop, function = self._parts.at_or_before(address) or (0, 0, None)
        segment = self.image.segment_at(address)
        if address not in self._names or (segment and segment.stubs):
            slot = getattr(self.unit, "stub_slot", lambda _: None)(address)
            if slot is not None and (found := self._slot(slot, 0)):
                return found
        data = self.image.data_in_code
        if function is None or address >= stop or any(address in part for part in data):
            return None
        found = self._function(function)
        if address == function.entry:
            return found
        part = [part.start for part in function.parts].index(start)
        return Reference(f"{found.shown}+{address - start:#x}", f"{part}+{address - start}", found.links, (address,))

    def _function(self, function: Function) -> Reference:
        return Reference(function.short_name, "", (Link("code", function.entry, self._names[function.entry]),))

    def _outside(self, address: int, depth: int) -> Reference:
        """Where the file holds no bytes: an undefined symbol, zeroed data, or just beside a table."""
        position = bisect_right(self._externals, address + _MAX_BIAS * (not self.patched))
        if position:
            base = self._externals[position - 1]
            return _external(self.image.externals[base], address - base)
        if self.patched:
            for segment in self.image.segments:
                if 0 < segment.address - address < _MAX_BIAS // 2 and not segment.executable:
                    return _moved(self.at(segment.address, 0, depth), address - segment.address)
            if before := self._object_at(address - 1):
                return _moved(self.at(before.address, 0, depth), address - before.address)
        return Reference(hex(address), "", (Link("variable", address, ""),))

    def _is_text(self, address: int, segment: Segment) -> bool:
        text = _TEXT.match(segment.data, address - segment.address)
        return bool(text and not segment.writable and text.end() - text.start() > _LEAST_TEXT)

    def beyond(self, links: Iterable[Link]) -> Beyond:
        """Each line holds only the data that it names, and what that points to a few steps deep."""
        pending = [link for link in links if link.is_indirect or link.is_open]
        seen, contents, code = set(), [], []
        for link in pending:
            if link.kind in ("code", "external"):
                code.append(link)
            elif link.address not in seen:
                seen.add(link.address)
                held = self.at(link.address, 0)
                contents.append((held.content, link.name, link.is_open and self._rest_of_section(link.address)))
                pending += held.links
        return Beyond(digest(contents), tuple(code))

    def _rest_of_section(self, address: int) -> str:
        segment = self.image.segment_at(address)
        position = bisect_right(self._object_starts, address)
        stop = min([segment.end, *self._object_starts[position : position + 1]]) if segment else address
        data = bytearray(self.image.read(address, stop - address))
        for place in self._filled[bisect_left(self._filled, address) : bisect_left(self._filled, stop)]:
            data[place - address : place - address + 8] = bytes(8)
        return digest(bytes(data).rstrip(b"\0"))

    def _end_of(self, address: int, segment: Segment) -> int:
        # A linker lets one string start inside another. Rust's strings have no terminator.
        text = _TEXT.match(segment.data, address - segment.address) if "rustc" not in self.image.producer else None
        position = bisect_right(self._starts, segment.address + text.end() - 1 if text else address)
        return self._starts[position] if position < len(self._starts) else segment.end

    def _content(self, start: int, stop: int, depth: int, is_value: bool) -> Reference:
        self.cover(start, stop - start)
        data = bytearray(self.image.read(start, stop - start))
        inner, links, labels = [], list[Link](), list[int]()
        for place in self._filled[bisect_left(self._filled, start) : bisect_left(self._filled, stop)]:
            data[place - start : place - start + 8] = bytes(8)
            if slot := self._slot(place, depth):
                # A pointer into a function is told by its label, which survives a change of padding.
                inner.append((place - start, "" if slot.labels else slot.content, len(slot.links)))
                links += slot.links
                labels += slot.labels
        for place in range(start, stop) if self.patched and not inner else ():
            if patch := self.patched.get(place):  # A table of distances, which depend on the layout.
                distance = int.from_bytes(data[place - start : place - start + 4], "little", signed=True)
                if patch.base is not None and not patch.is_undefined and depth < _MAX_DEPTH:
                    data[place - start : place - start + 4] = bytes(4)
                    found = self.at(start + distance, 0, depth + 1)
                    inner.append((place - start, "" if found.labels else found.content, len(found.links)))
                    links += found.links
                    labels += found.labels
        kept = bytes(data).rstrip(b"\0")
        content = digest(kept, inner) if kept or inner else ""
        shown = f"=pointers#{content[:4]}" if inner else preview(bytes(data), is_value)
        return Reference(shown, content, tuple(links), tuple(labels))

    def cover(self, address: int, size: int) -> None:
        self._seen.add((address, address + size))

    def unclaimed(self) -> Counter[bytes]:
        """Data that no function was seen to read, in pieces, without the pointers in it."""
        pieces: Counter[bytes] = Counter()
        for segment in self.image.segments:
            if segment.executable or not _DATA.match(segment.name):
                continue
            data, base = bytearray(segment.data), segment.address
            patched = ((at, at + 4) for at in self.patched)
            for start, stop in (*self._seen, *((at, at + 8) for at in self._filled), *patched):
                if base <= start < segment.end:
                    data[start - base : stop - base] = bytes(min(stop, segment.end) - start)
            inside = self._starts[bisect_right(self._starts, base) : bisect_left(self._starts, segment.end)]
            for start, stop in zip([base, *inside], [*inside, segment.end], strict=True):
                pieces[bytes(data[start - base : stop - base]).strip(b"\0")] += 1
        del pieces[b""]
        return pieces


def _external(name: str, offset: int = 0) -> Reference:
    tail = f"{offset:+#x}" if offset else ""
    exact = _NUMBERED.sub("", name) if name.startswith(("_ZN", "_R")) and ".llvm." in name else name
    return Reference(short_name(name) + tail, "", (Link("external", 0, exact + (f"{offset:+}" if offset else "")),))


def _moved(reference: Reference, offset: int) -> Reference:
    return reference._replace(shown=f"{reference.shown}{offset:+#x}", content=f"{reference.content}{offset:+}")
