"""The official client drives every tool."""

import asyncio
import json
import os
import sys

import jsonschema
import pytest
from mcp import Client, StdioServerParameters

from subfloor.features.lab.prototypes.reader import parse_prototype
from subfloor.features.lab.prototypes.values import json_schema
from subfloor.operations.schemas import faults

TWICE = {"source": "int twice(int x) { return 2 * x; }", "language": "c"}
SUM = "float f(float *x, int n) { float s = 0;\nfor (int i = 0; i < n; i++) s += x[i];\nreturn s; }"
FRAGMENT = {"source": "mov rax, 42", "language": "nasm"}
CALLS = {
    "survey": ({"path": "program"}, "with none"),
    "inspect": ({**TWICE, "syntax": "intel"}, "ret"),
    "check": ({"path": "own.c", "expectations": ["calls == 1"]}, "Status 1"),
    "fix": ({"source": SUM, "language": "c", "flags": ["-O3"], "assume": ["reorder-floats"]}, "+#pragma omp simd"),
    "diff": ({"left": TWICE, "right": {"flags": ["-O0"]}}, "the code differs"),
    "audit": ({"path": "program"}, "1 built file audited"),
    "explain": ({"name": "vaddps", "target": "x86"}, "vaddps"),
    "facts": ({}, "Page 1 of"),
    "doctor": ({}, "gcc"),
    "prove": ({"left": TWICE, "right": {"source": "int twice(int x) { return x + x; }"}}, "equal"),
    "run": ({"inputs": [FRAGMENT]}, "42"),
    "trace": ({"inputs": [FRAGMENT]}, "1 step"),
    "call": ({**TWICE, "prototype": "int twice(int x)", "named": {"x": {"set": [3, 21]}}}, "42"),
    "bench": (
        {"subjects": [TWICE], "prototype": "int twice(int x)", "named": {"x": {"range": [1, 9]}}, "seconds": 0.05},
        "twice",
    ),
    "profile": ({"command": ["program"]}, "hello"),
    "superopt": ({**TWICE, "seconds": 0.2}, "twice"),
    "dot": ({"a": [1, 2], "b": [3, 4]}, "11.0"),
    "sum": ({"a": [1, 2]}, "3.0"),
    "cosine": ({"a": [2, 0], "b": [1, 0]}, "1.0"),
    "top_k": ({"matrix": [[1], [3], [2]], "query": [1], "k": 2}, '"indices": [1, 2]'),
    "to_fp8": ({"a": [1]}, "[56]"),
    "from_fp8": ({"data": [56]}, "[1.0]"),
    "quantize": ({"a": [1, -1]}, "[127, -127]"),
    "own": ({"x": 6}, "36"),
    "more": ({"result": 1, "page": 2}, "Page 2 of"),
}


def test_every_tool(tmp_path, write, run):
    write("own.c", "int own(int x) { return x * x; }\n")
    run("gcc", write("main.c", '#include <stdio.h>\nint main(void) { puts("hello"); }\n'), "-o", "program")
    words = ["-m", "subfloor", "mcp", "--allow-run", "--tool-timeout", "300", "--native", "own.c", "int own(int x)"]
    server = StdioServerParameters(command=sys.executable, args=words, cwd=tmp_path, env=dict(os.environ))

    async def drive():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            names = [name for name in CALLS if name != "more"]
            results = await asyncio.gather(*(client.call_tool(name, CALLS[name][0]) for name in names))
            results = dict(zip(names, results, strict=True))
            following = json.loads("{" + results["facts"].content[0].text.rpartition("{")[2].rstrip(".]"))
            results["more"] = await client.call_tool("more", following)
            return tools, results, await client.call_tool("inspect", {"path": "../elsewhere.c"})

    tools, results, refused = asyncio.run(drive())
    assert {tool.name for tool in tools} == set(CALLS)
    for tool in tools:
        jsonschema.validate(CALLS[tool.name][0], tool.input_schema)
    texts = {name: "error" * result.is_error + result.content[0].text for name, result in results.items()}
    assert not {n: text for n, text in texts.items() if text.startswith("error") or CALLS[n][1] not in text}
    assert refused.is_error and "outside" in refused.content[0].text


def test_code_is_not_run_unless_allowed(cli):
    assert "--allow-run" in cli("mcp", "--tools", "call").err


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"a": [1, 2.0], "b": {"out": 3}}, ""),
        ({}, "a is missing. b is missing."),
        ({"a": [1], "b": []}, "a has 1 item, and needs exactly 2."),
        ({"a": [1, True], "b": []}, "a[1] must be a JSON integer, not true."),
        ({"a": [1, 300], "b": []}, "a[1]: 300 is greater than the maximum of 127."),
        ({"a": [1, 2], "b": ["1"]}, 'b[0] must be a JSON number, not "1".'),
        ({"a": [1, 2], "b": {}}, "b.out is missing."),
        ({"a": [1, 2], "b": 1}, "b must be a JSON array, not 1."),
        ({"a": [1, 2], "b": [], "bb": 1}, "There is no argument bb. Did you mean b? There are: a, b."),
    ],
)
def test_each_fault_says_what_to_mend(given, said):
    assert faults(json_schema(parse_prototype("void f(const int8_t a[2], float *b)")), given) == said


def test_every_toolchain_works_while_confined(tmp_path):
    kernel = "__global__ void twice(float *a) { a[threadIdx.x] *= 2; }\n"
    calls = {
        "3 hold": {"source": kernel, "language": "cuda", "target": "sm_80,sm_89,sm_90a", "cc": "bundled"},
        "gfx942  holds": {"source": f"#include <hip/hip_runtime.h>\n{kernel}", "language": "hip"},
        "rustc": {"source": "#[no_mangle] pub fn twice(x: i32) -> i32 { x * 2 }", "language": "rust"},
        "clang (bundled)": {**TWICE, "cc": "bundled"},
    }
    words = ["-m", "subfloor", "mcp", "--tool-timeout", "300"]
    server = StdioServerParameters(command=sys.executable, args=words, cwd=tmp_path, env=dict(os.environ))

    async def drive():
        async with Client(server) as client:
            asked = (client.call_tool("check", {**call, "expectations": ["calls == 0"]}) for call in calls.values())
            return await asyncio.gather(*asked)

    for said, result in zip(calls, asyncio.run(drive()), strict=True):
        assert result.content[0].text.startswith("Status 0") and said in result.content[0].text
