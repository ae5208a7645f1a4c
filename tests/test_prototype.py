"""Prototypes, the values that they take, and their schemas."""

import contextlib
import random

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from subfloor.features.lab.calls.inputs import Domain, arguments
from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.lab.prototypes.values import bind, by_name, json_schema, plain
from subfloor.model.errors import SubfloorError

TYPES = [
    "char", "signed char", "unsigned char", "short", "short unsigned int", "int", "unsigned", "signed", "long",
    "long unsigned", "unsigned long long int", "long int long", "size_t", "ssize_t", "ptrdiff_t", "int8_t", "uint16_t",
    "int32_t", "uint64_t", "uintptr_t", "bool", "float", "double",
]  # fmt: skip
SHAPES = ["{} {}", "const {} *{}", "{} const*restrict {}", "{} *const {}", "{} {}[3]", "const {} {} [n] [2]"]
SHAPES += ["{} {}[static 2 * n + 1]", "{} **{}", "const {} (*{}[n])[(n + 7) / 8]", "{} (*(*{}[2])[n])[n > 2 ? 2 : n]"]
SEEDED = settings(derandomize=True, deadline=None, max_examples=120, database=None)
PARAMETERS = st.lists(st.tuples(st.sampled_from(SHAPES), st.sampled_from(TYPES)), max_size=8)


def written(parameters):
    declarations = [shape.format(kind, f"p{n}") for n, (shape, kind) in enumerate(parameters)]
    return f"extern int f({' , '.join(['size_t n', *declarations])}); /* why */"


def test_types_are_what_the_compiler_says(write, run):
    lines = ["#include <stdbool.h>", "#include <stddef.h>", "#include <stdint.h>", "#include <sys/types.h>"]
    for name in TYPES:
        scalar = parse_prototype(f"void f({name})").parameters[0].type
        is_signed = int(scalar.kind in ("signed", "float"))
        lines.append(f'_Static_assert(sizeof({name}) == {scalar.size} && (({name})-1 < 0) == {is_signed}, "");')
    run("gcc", "-fsigned-char", "-fsyntax-only", write("types.c", "\n".join(lines)))


@SEEDED
@given(PARAMETERS)
def test_a_prototype_reads_back_as_it_is_shown(parameters):
    prototype = parse_prototype(written(parameters))
    assert parse_prototype(str(prototype)) == prototype
    for parameter, (shape, kind) in zip(prototype.parameters[1:], parameters, strict=True):
        assert parameter.type == parse_prototype(f"void f({kind})").parameters[0].type
        assert parameter.is_pointer == (shape != SHAPES[0])
        assert parameter.is_const == ("const" in shape.partition("*")[0])


@SEEDED
@given(PARAMETERS, st.integers(0, 200), st.integers(0, 3), st.text("*[](),&:-+ 0nx\n\0é²", max_size=3))
def test_damage_is_read_or_refused(parameters, at, cut, noise):
    text = written(parameters)
    with contextlib.suppress(SubfloorError):
        prototype = parse_prototype(text[: at % len(text)] + noise + text[at % len(text) + cut :])
        assert parse_prototype(str(prototype)) == prototype


@SEEDED
@given(PARAMETERS, st.integers(0, 9))
def test_values_survive_json(parameters, size):
    prototype = parse_prototype(written((shape, kind) for shape, kind in parameters if kind != "char"))
    values = arguments(prototype, size, random.Random(size), Domain(), is_harsh=True)
    named = {p.name: plain(p, value) for p, value in zip(prototype.parameters, values, strict=True)}
    assert bind(prototype, named) == values
    if all(len(p.bounds) < 2 for p in prototype.parameters):
        jsonschema.Draft202012Validator(json_schema(prototype)).validate(named)


def test_the_schema_has_names_and_bounds():
    schema = json_schema(parse_prototype("void f(const float a[8], const int8_t b[n], int n, float out[n])"))
    assert schema["required"] == ["a", "b"]
    assert (schema["properties"]["a"]["minItems"], schema["properties"]["a"]["maxItems"]) == (8, 8)
    assert schema["properties"]["b"]["items"] == {"type": "integer", "minimum": -128, "maximum": 127}


@pytest.mark.parametrize(
    ("text", "values", "words"),
    [
        ("f(int)", [], "result type"),
        ("long double f()", [], "no type"),
        ("int f(unsigned __int128)", [], "no type"),
        ("int f(struct p a)", [], "no type"),
        ("int f(pixel *a)", [], "nothing defines pixel"),
        ("int f(const pixel)", [], "nothing defines pixel"),
        ('int f(\n#include "other.h"\n)', [], "not a prototype"),
        ("int f(int a); int g(void)", [], "not a prototype"),
        ("__attribute__((ms_abi)) int f(int a)", [], "calling convention"),
        ("int f(int **a)", [[1, 2]], "a[0] must be an array"),
        ("int f(int *a[3])", [[[1]]], "needs 3 rows"),
        ("int f(const int a[8 / n], int n)", [[1], 0], "divides by zero"),
        ("int f(int a[m])", [], "bound m"),
        ("int f(const char *, ...)", [], "In place of"),
        ("int f(int a, int a)", [], "Two parameters"),
        ("int f(uint8_t a)", [256], "0 to 255"),
        ("int f(size_t a)", [-1], "out of range"),
        ("int f(int a)", [1.5], "integer"),
        ("int f(int a)", [True], "integer"),
        ("int f(float a)", [1e39], "too large"),
        ("int f(int a)", [], "needs a value for a"),
        ("int f(int a)", [1, 2], "takes 1 argument"),
        ("int f(const int a[3])", [[1, 2]], "needs 3 elements, and got 2"),
        ("int f(const int a[3])", [None], "must be an array"),
        ("int f(const int a[n], const int b[n], int n)", [[1], [1, 2]], "needs 1 element"),
        ("int f(const int a[2][2])", [[[1], [2, 3, 4]]], "Each row"),
        ("int f(const char s[8])", ["abc"], "needs 8"),
        ("int f(int *a)", [{"out": None}], "a length"),
    ],
)
def test_refusals(text, values, words):
    with pytest.raises(SubfloorError) as refusal:
        prototype = parse_prototype(text)
        bind(prototype, by_name(prototype, values, {}))
    assert words in str(refusal.value)
