"""The files that source text asks its compiler to read."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from subfloor import toolchains
from subfloor.host.files import read_text
from subfloor.model.program import Input
from subfloor.toolchains.project import find_command


class Reference(NamedTuple):
    directive: str
    name: str | None  # None when it is not written out, so that only the compiler could tell.
    is_source: bool = True  # What it names is compiled in turn.


class Use(NamedTuple):
    """A reference in a file, and where it may lead."""

    file: str
    reference: Reference
    places: list[str]  # The nearest first.
    found: list[str]  # Those that exist.

    @property
    def where(self) -> str:
        return f"{os.path.basename(self.file)} uses {self.reference.directive}"


_QUOTED = r"""\s*(?:"([^"\n\\]*)"|<([^>\n\\]*)>|'([^'\n\\]*)')?"""
_TOKENS = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|/\*.*?\*/|//[^\n]*""", re.DOTALL)
_GAP = r"(?:[ \t\f\v\0]|/\*(?:[^*]|\*(?!/))*\*/)*"
_HASH = rf"(?:^|\*/)[ \t\f\v\0]*(?:#|%:|\?\?=){_GAP}"
_INCLUDE = re.compile(rf"{_HASH}(include_next|include|import|embed)\b{_GAP}{_QUOTED}", re.MULTILINE)
_LINE = re.compile(rf"{_HASH}(line\b|(?=\d+{_GAP}\")){_GAP}(?:\d+{_GAP}(\n)?)?{_QUOTED}", re.MULTILINE)
_ASSEMBLER = re.compile(rf"(\bincbin\b|(?<![\w)\]])\.include\b|% *include\b){_QUOTED}", re.IGNORECASE)
_FILE = re.compile(r"""(?<![\w)\]])(\.file\b|% *line\b)([^\n]*)""", re.IGNORECASE)
_ENVIRONMENT = re.compile(r"%!|% *(?:ifenv|ifnenv|elifenv|pathsearch)\b", re.IGNORECASE)
_RUST = re.compile(
    r"\b(include|include_str|include_bytes|env|option_env)\b\s*(?:!\s*[(\[{]|as\b)\s*(?:\"([^\"\\]*)\")?"
)
_RUST_PATH = re.compile(r"#\s*\[(?:[^\]]*[(,])?\s*path\s*=\s*(?:\"([^\"\\]*)\")?")


def _name(*choices: str | None) -> str | None:
    return next((choice for choice in choices if choice is not None), None)


def as_assembler_sees(text: str) -> str:
    """Inline assembly, with its escapes undone and its neighbouring strings joined."""

    def character(found: re.Match[str]) -> str:
        if found[1] or found[2]:
            return chr((int(found[1], 16) if found[1] else int(found[2], 8)) & 0xFF)
        return {"n": "\n", "t": " "}.get(found[3], found[3])

    joined = re.sub(r'(?<!\\)"\s*"', "", text)
    return re.sub(r"\\(?:(?:x|u\{?)([0-9a-fA-F]+)\}?|([0-7]{1,3})|(.))", character, joined)


def references(text: str, language: str) -> Iterator[Reference]:
    """It errs on the side of finding one: those under `#if 0`, or in a comment of several lines, count too."""
    text = re.sub(r"(?:\\|\?\?/)[ \t]*\n", "", text)
    bare = _TOKENS.sub(lambda found: " " if found[0].startswith("/") else found[0], text)
    if language == "rust":
        for view in (text, bare):
            for found in _RUST.finditer(view):
                yield Reference(f"{found[1]}!", None if "env" in found[1] else found[2], found[1] == "include")
            yield from (Reference("#[path]", found[1]) for found in _RUST_PATH.finditer(view))
        for found in re.finditer(r"\bmod\s+(?:r#)?(\w+)\s*;", bare):
            yield from (Reference("mod", f"{found[1]}{ending}") for ending in (".rs", "/mod.rs"))
    else:
        is_preprocessed = language not in ("assembler", "nasm")
        for found in _INCLUDE.finditer(text) if is_preprocessed else ():
            yield Reference(f"#{found[1]}", _name(*found.groups()[1:]), found[1] != "embed")
        for found in _LINE.finditer(text):
            if not found[2] and (is_preprocessed or _name(*found.groups()[2:])):
                yield Reference("#line", _name(*found.groups()[2:]), False)
    is_assembly = language.startswith(("assembler", "nasm", "ptx"))
    for view in (text, bare) if is_assembly else (as_assembler_sees(bare),):
        for found in _ASSEMBLER.finditer(view):
            yield Reference(found[1], _name(*found.groups()[1:]), found[1].lower() != "incbin")
        # Listings show the lines of whatever file the debug information names.
        for found in _FILE.finditer(view):
            names = re.findall(r'"([^"]*)"', found[2]) or found[2].split()[1:] * found[1].startswith("%")
            yield from (Reference(found[1], None if "\\" in name else name, False) for name in names)
    if language == "nasm":
        yield from (Reference(found[0], None) for found in _ENVIRONMENT.finditer(text))


def searched_folders(flags: Sequence[str]) -> list[str]:
    """Those that flags add to the search for headers."""
    joined = re.sub(r"(?<![^\0])(-I|-isystem|-iquote|-idirafter)\0", r"\1", "\0".join(flags))
    return re.findall(r"(?<![^\0])-(?:I|isystem|iquote|idirafter)([^\0]+)", joined)


def uses_in(text: str, file: str, language: str, searched: Sequence[str]) -> Iterator[Use]:
    # Rust looks for a file's modules in a folder of its name.
    folders = list(filter(os.path.isdir, (os.path.dirname(file), os.path.splitext(file)[0], *searched)))
    for reference in dict.fromkeys(references(text, language)):
        places = [] if reference.name is None else [os.path.join(folder, reference.name) for folder in folders]
        yield Use(file, reference, places, list(filter(os.path.lexists, places)))


def uses_from(path: str, language: str, searched: Sequence[str], enters: Callable[[str], bool]) -> Iterator[Use]:
    """Those of a file, and of all that it includes and `enters` accepts."""
    pending, seen = [path], {os.path.realpath(path)}
    while pending:
        file = pending.pop()
        for use in uses_in(read_text(file) or "", file, language, searched):
            yield use
            for place in use.found if use.reference.is_source else ():
                if (real := os.path.realpath(place)) not in seen and enters(place):
                    seen.add(real)
                    pending.append(place)


def _uses_of(given: Input, enters: Callable[[str], bool]) -> tuple[list[str], Iterator[Use]]:
    """With the files that its flags may name."""
    path, named = os.path.abspath(given.path), toolchains.language_of(given.path)
    if not named:
        return [], iter(())
    command = find_command(path, given.project)
    folder, flags = (command.folder, (*command.flags, *given.flags)) if command else (os.getcwd(), given.flags)
    searched = [os.path.join(folder, name) for name in ("", *searched_folders(flags))]
    uses = uses_from(path, toolchains.dialect(named, read_text(path) or "", given.cc), searched, enters)
    return [os.path.join(folder, flag.removeprefix("@")) for flag in flags], uses


def files_read(given: Input) -> tuple[str, ...]:
    """An input, the files that its flags name, and those of the project that it asks for."""
    in_flags, uses = _uses_of(given, os.path.isfile)
    return (os.path.abspath(given.path), *in_flags, *(place for use in uses for place in use.found))


def files_sought(given: Input, enters: Callable[[str], bool]) -> list[str]:
    """As `files_read`, and where the nearest of each would be if it were made."""
    in_flags, uses = _uses_of(given, lambda place: os.path.isfile(place) and enters(place))
    places = [place for use in uses for place in (*use.places[:1], *use.found)]
    return [given.path, *filter(os.path.isfile, in_flags), *(place for place in places if not os.path.isdir(place))]
