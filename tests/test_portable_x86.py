"""The decoder for hosts without iced says what iced says, or that it cannot tell."""

import json
import pickle
import random
import re
import subprocess
import sys
from pathlib import Path

import iced_x86
import pytest
import x86_readings
from numpy._core import _multiarray_umath

from subfloor.formats.elf import Elf
from subfloor.host.files import map_file

WITHOUT_ICED = "import sys; sys.modules['iced_x86'] = None; from subfloor.__main__ import start; start()"
# Hints that change nothing, and scales that scale nothing.
UNSHOWN = re.compile(r"hint-(not-)?taken |xacquire |xrelease |addr32 |,p[nt]\b|,(?=\))|,1(?=\))|\*1\b")


def both(pieces):
    given = pickle.dumps((pieces, False))
    done = subprocess.run([sys.executable, x86_readings.__file__], input=given, stdout=subprocess.PIPE, check=True)
    return zip(pieces, x86_readings.readings(pieces, False), pickle.loads(done.stdout), strict=True)


def shown(reading):
    (fields,), unplaced = reading
    return fields and (fields | {name: UNSHOWN.sub("", fields[name]) for name in ("text", "att")}, unplaced)


def test_it_agrees_on_each_shape_of_instruction_in_numpy():
    file = Elf(map_file(_multiarray_umath.__file__), "NumPy")
    code, shapes = bytes(file.content(file.section(".text"))), {}
    for raw in iced_x86.Decoder(64, code):
        shapes.setdefault((raw.code, raw.len, raw.has_op_mask, raw.op1_kind), code[raw.ip : raw.next_ip])
    assert len(shapes) > 3000
    for piece, theirs, ours in both(list(shapes.values())):
        assert shown(ours) == shown(theirs), piece.hex()


def test_on_random_bytes_it_agrees_or_decodes_nothing():
    valid = lost = 0
    for piece, theirs, ours in both(x86_readings.random_instructions(12_000, seed=0)):
        assert shown(ours) in (shown(theirs), None), piece.hex()
        valid += bool(shown(theirs))
        lost += bool(shown(theirs)) and not shown(ours)
    assert valid > 2000 and lost < valid / 50


def test_what_was_decoded_before_changes_no_instruction():
    """One that differs from an earlier one only in its displacement is copied from it."""
    rng, pieces = random.Random(1), []
    for piece in x86_readings.random_instructions(3000, seed=1):
        piece = rng.choice([b"", b"\x67", b"\x64"]) + piece
        decoder = iced_x86.Decoder(64, piece)
        offsets = decoder.get_constant_offsets(decoder.decode())
        start, size = offsets.displacement_offset, offsets.displacement_size
        pieces += [piece[:start] + rng.randbytes(size) + piece[start + size :] for _ in range(3 * bool(size))]
    assert len(pieces) > 300
    assert x86_readings.readings(pieces, False) == [x86_readings.readings([piece], False)[0] for piece in pieces]


@pytest.mark.parametrize(
    ("body", "expectation", "status"),
    [
        ("vpdpbusd %zmm0, %zmm1, %zmm2", 'needs("avx512vnni") and vector_bits == 512', 0),
        ("vaddph %xmm0, %xmm1, %xmm2", 'runs_on("x86-64-v4")', 1),
        ("vp2intersectd %xmm0, %xmm1, %k2", 'runs_on("x86-64-v4")', 3),
        ("vp2intersectd %xmm0, %xmm1, %k2", "calls == 0", 3),
    ],
)
def test_verdicts_without_iced(write, body, expectation, status):
    path = write("f.s", f".globl f\n.type f, @function\nf: {body}\nret\n.size f, .-f\n")
    words = [sys.executable, "-c", WITHOUT_ICED, "check", path, "-e", expectation, "--json"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == status and json.loads(done.stdout)["results"], done.stderr


def test_the_table_is_what_this_iced_gives():
    script = Path(__file__).parent.parent / "scripts"
    code = "import x86_table as t; assert t.text() == open(t.table.PATH).read(), 'run scripts/x86_table.py'"
    subprocess.run([sys.executable, "-c", f"import sys; sys.path.append({str(script)!r}); {code}"], check=True)
