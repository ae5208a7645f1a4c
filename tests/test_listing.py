"""The annotated listing."""

import re

import pytest

SOURCE = """
    namespace log { void note(long); }
    long walk(const long *a, long n) {
        long total = 0;
        for (long i = 0; i < n; i++)
            total += a[i] ^ i;
        log::note(total);
        return total;
    }
"""


@pytest.fixture
def listing(cli, write):
    write("a.cpp", SOURCE)
    return lambda *options: cli("inspect", "a.cpp", "--asm", *options, "--", "-O1").out


def test_has_source_labels_loops_and_demangled_names(listing):
    text = listing()
    assert "5 | total += a[i] ^ i;" in text
    assert re.search(r"call +log::note", text) and "_ZN" not in text
    assert "loop at line 4" in text
    (back,) = re.findall(r"\u2570.* j\w+ +(\.L\d+)", text)
    assert text.index(f"{back}:") < text.index("\u256d") < text.index("\u2570")


def test_syntaxes(listing):
    assert "[rdi" in listing() and "%r" not in listing()
    assert "(%rdi" in listing("--syntax", "att")


def test_colour_only_adds_colour(listing):
    plain, coloured = listing(), listing("--color", "always")
    assert "\x1b" not in plain and "\x1b[" in coloured
    assert re.sub(r"\x1b\[[\d;]*m", "", coloured) == plain


def test_addresses_are_objdumps(cli, write, run):
    run("g++", "-O3", "-shared", "-fPIC", write("a.cpp", SOURCE), "-o", "a.so")
    theirs = re.findall(r"^ +(\w+):\t", run("objdump", "--no-show-raw-insn", "--disassemble=_Z4walkPKll", "a.so"), re.M)
    ours = re.findall(r"^\W+([0-9a-f]+)  \w", cli("inspect", "a.so", "-f", "walk", "--asm").out, re.M)
    assert ours == theirs != []


def test_control_characters_in_source_do_not_reach_the_terminal(cli, write):
    text = cli("inspect", write("a.c", "int f(int x) { return x + 1; /* \x1b[2J mark */ }\n"), "--asm").out
    assert "mark" in text and "\x1b" not in text
