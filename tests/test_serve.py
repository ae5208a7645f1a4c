"""The page's server: who may ask, what may be read, and what is stopped."""

# ruff: noqa: F811
import json
import os
import re
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from browser import server, serving  # noqa: F401
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_refused, tool

from subfloor.host import landlock
from subfloor.model.program import Input
from subfloor.operations.schemas import faults, from_json, schema_of
from subfloor.operations.study import StudyRequest
from subfloor.operations.study import study as studied
from subfloor.toolchains.messages import diagnostics
from subfloor.web.app import MAX_BODY, jobs
from subfloor.web.routes.edit import StudyAsk

ONE = "int one(void) { return 1; }\n"
SECRET = "private_text_4711"


def study(server, clicked=False, headers=None, **draft):
    return server.post("/api/study", {"draft": draft}, clicked, headers)


def texts(reply) -> list[str]:
    assert reply.status == 200 and not reply.json["failure"], reply.text
    return [line["text"] for function in reply.json["functions"] for line in function["listing"]]


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def descendants(pid: int) -> dict[int, str]:
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, tail = stat.read_text().rpartition(") ")
        except OSError:
            continue
        if tail[0] != "Z" and int(tail.split()[1]) == pid:
            found[int(stat.parent.name)] = head.partition("(")[2]
    return found | {child: name for parent in found for child, name in descendants(parent).items()}


def compilers(server) -> list[int]:
    return [pid for pid, name in descendants(server.process.pid).items() if name == "cc1"]


def endless(server) -> str:
    """Source that the compiler waits on for ever, and without using a core."""
    pipe = server.folder / "never.h"
    if not pipe.exists():
        os.mkfifo(pipe)
    return '#include "never.h"\n'


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    path = tmp_path_factory.mktemp("outside") / "private.c"
    path.write_text(f"int {SECRET}(void) {{ return 4711; }}\n")
    return path


def test_it_listens_on_loopback_alone(server):
    rows = [row.split() for name in ("tcp", "tcp6") for row in Path("/proc/net", name).read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f":{server.port:04X}")]
    assert listening == [f"0100007F:{server.port:04X}"]


def test_the_page_needs_no_token_and_does_not_hold_it(server):
    for path in ("/", "/static/app.js", "/editor/ace.js"):
        reply = server.request("GET", path)
        assert reply.status == 200 and server.token not in reply.text
        assert "script-src 'self';" in reply.headers["Content-Security-Policy"]
        assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]
    assert server.request("GET", "/static/../app.py").status == 404
    assert server.request("GET", "/editor/%2e%2e/%2e%2e/%2e%2e/__init__.py").status == 404


def test_every_other_route_needs_the_token(server):
    assert len(jobs()) >= 10
    for job in jobs():
        for said in ({}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {server.token[:-1]}\xe9"}):
            assert server.request("POST", job.path, "{}", said).status == 401, job.path
        assert server.request("GET", job.path).status == 401


def test_routes_that_run_code_need_a_click(server):
    running = [job for job in jobs() if job.runs_code]
    assert running
    for job in running:
        reply = server.post(job.path)
        assert reply.status == 403 and reply.json["needs_click"]


@pytest.mark.parametrize("host", ["example.test", "localhost.example.test:80", "127.0.0.1.example.test", "", ":80"])
def test_another_host_is_refused(server, host):
    assert server.request("GET", "/", headers={"Host": host}).status == 403
    assert server.post("/api/start", headers={"Host": host}).status == 403


def test_another_origin_is_refused(server):
    for origin in ("http://example.test", "null", f"http://127.0.0.1:{server.port + 1}"):
        reply = server.post("/api/start", headers={"Origin": origin})
        assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers
    assert server.post("/api/start", headers={"Origin": server.origin}).status == 200
    assert server.post("/api/start", headers={"Host": "localhost:9", "Origin": "http://localhost:9"}).status == 200


def test_files_outside_the_folder_are_refused(server, outside):
    (server.folder / "link.c").symlink_to(outside)
    for path in (str(outside), os.path.relpath(outside, server.folder), "link.c"):
        replies = [server.post(route, {"path": path}) for route in ("/api/file", "/api/library", "/api/audit")]
        for reply in [*replies, study(server, path=path), study(server, path=path, text=ONE)]:
            assert reply.status == 400 and "outside" in reply.json["error"]
    assert "link.c" not in server.post("/api/files").text
    for draft in ({"text": f'#include "{outside}"'}, {"text": ONE, "flags": f"-I{outside.parent}"}):
        reply = study(server, clicked=True, **draft)
        assert reply.status == 400 and SECRET not in reply.text


@pytest.mark.skipif(not landlock.version(), reason="this kernel has no Landlock")
def test_the_kernel_keeps_a_project_command_inside_too(server, outside):
    folder = project(server.folder / "reaching", f"-include {outside}")
    reply = study(server, clicked=True, path=f"{folder.name}/src/a.c")
    assert "Permission denied" in reply.json["failure"] and SECRET not in reply.text


@pytest.mark.parametrize(
    "draft", [{"flags": "-fplugin=x.so"}, {"flags": "-o a.c"}, {"flags": "-wrapper sh"}, {"cc": "/bin/sh"}]
)
def test_no_click_allows_a_flag_that_runs_or_writes(server, draft):
    reply = study(server, clicked=True, text=ONE, is_typed=True, **draft)
    assert reply.status == 400 and "not allowed" in reply.json["error"]


def test_size_is_bounded(server):
    assert study(server, text=" " * MAX_BODY).status == 413


def test_a_malformed_request_is_told_what_is_wrong(server):
    assert "not JSON" in server.request("POST", "/api/study", "[", {"Authorization": f"Bearer {server.token}"}).text
    assert "draft is missing" in server.post("/api/study").text
    assert "draft.text must be a JSON string, not 3" in study(server, text=3).text
    assert "no argument draft.txt. Did you mean text" in study(server, txt="").text
    assert "no language" in study(server, text="", language="cobol").text
    assert "cannot be split" in study(server, text="", flags="'").text


_KEYS = st.sampled_from(["draft", "text", "project", "functions", "syntax"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "att"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
)


@settings(derandomize=True, deadline=None)
@given(_JSON | st.fixed_dictionaries({"draft": st.dictionaries(_KEYS, _JSON, max_size=1)}))
def test_any_json_is_parsed_to_the_right_types_or_refused(value):
    if faults(schema_of(StudyAsk), value):
        return
    ask = from_json(StudyAsk, value)
    assert isinstance(ask.draft.text, str | None) and isinstance(ask.draft.project, bool)
    assert all(isinstance(name, str) for name in ask.functions) and ask.syntax in ("intel", "att")


def test_a_newer_compile_stops_the_stale_one(server):
    (server.folder / "slow.c").write_text(endless(server))
    texts(study(server, text=ONE))
    until(lambda: not compilers(server))
    lane = {"X-Subfloor-Lane": "one page"}
    with ThreadPoolExecutor() as threads:
        stale = threads.submit(study, server, headers=lane, path="slow.c")
        until(lambda: len(compilers(server)) == 2)  # The cache's preprocessor runs beside the compiler.
        texts(study(server, headers={"X-Subfloor-Lane": "another page"}, text=ONE))
        assert not stale.done()
        assert "ret" in texts(study(server, headers=lane, text=ONE))
        assert stale.result().status == 409
    until(lambda: not compilers(server))


def test_a_compile_ends_when_its_page_goes_away(server):
    (server.folder / "slow.c").write_text(endless(server))
    body = json.dumps({"draft": {"path": "slow.c"}})
    head = f"Host: localhost\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {len(body)}"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"POST /api/study HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        until(lambda: compilers(server))
    until(lambda: not compilers(server))


def test_time_is_bounded_and_nothing_outlives_the_server(server, tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    (folder := tmp_path / "served").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with serving(folder, "--timeout", "1") as brief:
        assert brief.token != server.token
        (folder / "slow.c").write_text(endless(brief))
        reply = study(brief, path="slow.c")
        assert reply.status == 504 and "within 1 s" in reply.text
        until(lambda: brief.post("/api/start").status == 200 and not compilers(brief))
        workers = descendants(brief.process.pid)
        brief.process.send_signal(signal.SIGINT)
        assert brief.process.wait(30) == 0
    assert workers and not any(Path(f"/proc/{pid}/exe").exists() for pid in workers)
    assert not list(temporary.iterdir())


def project(folder: Path, flags: str = "") -> Path:
    for name in ("src", "include", "build"):
        (folder / name).mkdir(parents=True)
    (folder / "include/found.h").write_text("#define FOUND 20\n")
    (folder / "above.h").write_text("#define ABOVE 3\n")
    (folder / "src/a.c").write_text('#include <found.h>\n#include "../above.h"\nint f(void) { return BASE; }\n')
    command = f"gcc -O2 -DBASE=100 -I../include {flags} -MD -MF a.d -o a.o -c ../src/a.c"
    entry = {"directory": str(folder / "build"), "file": "../src/a.c", "command": command}
    (folder / "build/compile_commands.json").write_text(json.dumps([entry]))
    return folder


def test_an_edit_is_built_as_the_project_builds_its_file(server):
    source = project(server.folder / "my project") / "src/a.c"
    saved, path = source.read_text(), "my project/src/a.c"
    reply = study(server, path=path, text=saved.replace("BASE", "BASE + FOUND + ABOVE"))
    assert any("0x7b" in text or "123" in text for text in texts(reply))
    assert reply.json["file"] == reply.json["functions"][0]["file"] == path
    assert "draft-" not in reply.text and source.read_text() == saved
    assert "found.h" in study(server, path=path, project=False).json["failure"]


def test_an_unusual_project_command_needs_a_click_unless_its_file_was_named(server):
    folder = project(server.folder / "unusual", "-include ../above.h")
    reply = study(server, path="unusual/src/a.c", is_typed=True)
    assert reply.status == 403 and "-include ../above.h" in reply.json["error"]
    assert texts(study(server, clicked=True, path="unusual/src/a.c"))
    with serving(folder / "src/a.c") as named:
        assert named.folder == folder
        assert texts(study(named, path="src/a.c"))


def test_a_changed_header_or_library_is_never_answered_from_memory(server):
    (server.folder / "uses.c").write_text('#include "value.h"\nint f(int x) { return x VALUE; }\n')
    seen = []
    for value in ("", "/ x"):
        (server.folder / "value.h").write_text(f"#define VALUE {value} * 7 / x\n")
        seen.append(texts(study(server, path="uses.c", text='#include "value.h"\nint g(int x) { return 9 VALUE; }')))
    assert seen[0] != seen[1]

    tool("gcc", "-c", "uses.c", cwd=server.folder)
    stamp = server.post("/api/library", {"path": "uses.o"}).json["stamp"]
    ask = {"path": "uses.o", "stamp": stamp, "numbers": [0], "fact": "calls"}
    assert server.post("/api/library/values", ask).json["values"] == [0]
    assert "only 1" in server.post("/api/library/values", ask | {"numbers": [-1]}).text
    tool("gcc", "-O2", "-c", "uses.c", cwd=server.folder)
    assert "has changed" in server.post("/api/library/values", ask).text


@pytest.mark.parametrize(
    ("language", "cc", "text"),
    [
        ("c", "gcc", "\nint f(void) { return missing; }"),
        ("c++", "bundled", "\nint f(void) { return missing; }"),
        ("rust", None, "\npub fn f() -> i32 { missing }"),
        ("nasm", None, "nop\nmov rax, missing"),
        ("assembler", None, "nop\nmissing %rax"),
        ("cuda", "bundled", "\n__global__ void f() { missing; }"),
        ("ptx", "bundled", ".version 8.0\n.target missing sm_80\n"),
    ],
)
def test_each_compilers_errors_are_placed(server, language, cc, text):
    answer = study(server, text=text, language=language, cc=cc).json
    assert answer["failure"] and "draft-" not in answer["failure"]
    assert (answer["diagnostics"][0]["line"], answer["diagnostics"][0]["level"]) == (2, "error")


def test_bytes_that_do_not_decode_are_still_listed(server):
    assert texts(study(server, text="f: mov $1, %eax\n.byte 6\nret", language="assembler")) == ["mov eax, 1", "(bad)"]


def test_an_edit_gets_its_own_cause(server):
    """Causes are looked for while the edit compiles, by what was asked of the one before."""
    source = "float f(float *a, int n) {{\n float {0} = 0;{1} for (int i = 0; i < n; i++) {0} += a[i]; return {0}; }}"
    for name, gap in (("first", ""), ("second", ""), ("third", "\n")):
        answer = study(server, text=source.format(name, gap), cc="gcc", flags="-O3").text
        assert [word for word in ("first", "second", "third") if f"`{word}`" in answer] == [name]


def test_a_cause_that_was_foreseen_for_one_file_is_not_given_for_its_namesake(write, tmp_path):
    text = '#include "h.h"\nfloat f(float *a, int n) { float s = 0;\nfor (int i = 0; i < n; i++) BODY;\nreturn s; }\n'
    write("a/h.h", "#define BODY s += a[i]")
    write("b/h.h", "#define BODY a[i + 1] = a[i] * 3")
    for folder, source in (("a", text), ("b", text + "// edited"), ("a", text + "// edited")):
        write(f"{folder}/k.c", source)
        found = studied(StudyRequest(Input(str(tmp_path / folder / "k.c"), cc="gcc", flags=("-O3",))))
        assert ("sum of floats" in repr(found)) == (folder == "a")


def test_an_error_in_a_header_is_not_placed_in_the_source():
    said = "In file included from /a (1)/b.c:1:\n/a (1)/b.h:7:1: error: no\n/a (1)/b.c:9:2: warning: hm"
    assert diagnostics(said, "/a (1)/b.c") == [("/a (1)/b.c", 9, 2, "warning", "hm")]


def test_the_command_says_why_it_cannot_start(cli, server, monkeypatch):
    assert_refused(cli("serve", "nowhere"), "no file or folder nowhere")
    assert_refused(cli("serve", "--port", server.port), f"port {server.port}", "Choose another")
    assert_refused(cli("serve", "--port", 70000), "port 70000")
    assert_refused(cli("serve", "--timeout", 0), "above 0")
    monkeypatch.delitem(sys.modules, "subfloor.web.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert_refused(cli("serve"), "needs uvicorn", "[web]")


def test_the_page_never_parses_text_as_html():
    scripts = list(Path(sys.modules["subfloor.web.app"].__file__).parent.glob("static/**/*.js"))
    assert scripts
    for script in scripts:
        assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", script.read_text()), script
