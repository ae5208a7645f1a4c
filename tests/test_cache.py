"""The cache saves work and never changes an answer."""

import os
import shutil

import pytest
from support import facts

SOURCE = '#include "choice.h"\nvoid sink(void);\nvoid f(void) { if (CALL) sink(); }\n'


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("own-cache")
    monkeypatch.setenv("SUBFLOOR_CACHE", str(folder))
    return folder


@pytest.fixture
def calls(cli, write, cache, tmp_path_factory):
    """The number of calls in f, from a compiler that counts its runs in `calls.compiles()`."""
    tools = tmp_path_factory.mktemp("tools")
    log, compiler = tools / "log", tools / "gcc"
    compiler.write_text(f'#!/bin/sh\n[ "$1" = --version ] || echo >> "{log}"\nexec "{shutil.which("gcc")}" "$@"\n')
    compiler.chmod(0o755)
    # A file written in the clock tick in which a compile starts is rightly not trusted.
    for path in (write("src/a.c", SOURCE), write("my include/choice.h", "#define CALL 0\n")):
        os.utime(path, (1e9, 1e9))

    def calls(*flags):
        outcome = cli("inspect", "src/a.c", "--cc", compiler, "--json", "--", "-Ifirst", "-Imy include", *flags)
        return facts(outcome)["f"]["calls"]

    calls.compiles, calls.compiler = lambda: len(log.read_text()), compiler
    return calls


def test_second_run_does_not_compile(calls):
    assert (calls(), calls(), calls.compiles()) == (0, 0, 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("my include/choice.h", "#define CALL 1\n"),
        ("src/a.c", SOURCE.replace("(CALL)", "(1234)")),
        ("src/choice.h", "#define CALL 1\n"),
        ("first/choice.h", "#define CALL 1\n"),
    ],
    ids=["header", "source", "new header beside the source", "new header earlier on the path"],
)
def test_edit_is_seen_even_with_the_same_size_and_time(calls, write, name, text):
    assert calls() == 0
    os.utime(write(name, text), (1e9, 1e9))
    assert calls() == 1


def test_flags_and_compiler_are_in_the_key(calls):
    assert (calls(), calls("-pg")) == (0, 1)
    calls.compiler.write_text(calls.compiler.read_text().replace('"$@"', '"$@" -pg'))
    assert calls() == 1


def test_response_file_is_read_again(calls, write):
    write("flags", "-O2")
    assert calls("@flags") == 0
    write("flags", "-pg")
    assert calls("@flags") == 1


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: data[:-9], lambda data: data[:99] + data[:98:-1]])
def test_corrupt_entry_is_a_miss(calls, cache, spoil):
    calls()
    for entry in cache.iterdir():
        entry.write_bytes(spoil(entry.read_bytes()))
    assert (calls(), calls(), calls.compiles()) == (0, 0, 2)


def test_unusable_folder_is_no_error(calls, write, monkeypatch):
    monkeypatch.setenv("SUBFLOOR_CACHE", str(write("file", "") / "below"))
    assert (calls(), calls(), calls.compiles()) == (0, 0, 2)
