"""How long the live page waits for an edited small C file, beside the bare compile. The status is 1 if it is too slow.

Every round sends a text that was never compiled before, so no cache helps. The answer has the listing, facts, findings
and verdicts of every function. Run it on an idle machine: .venv/bin/python benchmarks/page.py
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

from harness import SUBFLOOR, judge, machine, version

ROUNDS, UNCOUNTED = 40, 3
FLAGS = ("-O2", "-O3 -march=x86-64-v3")
SOURCE = """
// subfloor: not spills
void scale(float *restrict y, const float *x, int n) {
    for (int i = 0; i < n; i++)
        y[i] += EDIT * x[i];
}

float dot(const float *a, const float *b, int n) {
    float sum = 0;
    // subfloor: vectorized
    for (int i = 0; i < n; i++)
        sum += a[i] * b[i];
    return sum;
}
"""


def _bare(text: str, flags: str, folder: Path) -> float:
    (folder / "bare.c").write_text(text)
    started = time.perf_counter()
    subprocess.run(["gcc", *flags.split(), "-c", "bare.c"], cwd=folder, check=True)
    return time.perf_counter() - started


def _request(text: str, flags: str, connection: http.client.HTTPConnection, token: str) -> float:
    body = json.dumps({"draft": {"text": text, "cc": "gcc", "flags": flags}}).encode()
    started = time.perf_counter()
    connection.request("POST", "/api/study", body, {"Authorization": f"Bearer {token}", "X-Subfloor-Lane": "edit"})
    answer = json.load(connection.getresponse())
    seconds = time.perf_counter() - started
    if len(answer.get("results", ())) != 2 or not all(function["listing"] for function in answer["functions"]):
        sys.exit(f"That is no full answer: {answer}")
    return seconds


def main() -> int:
    print(machine(), version("gcc"), sep="\n")
    met = []
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        command, variables = [SUBFLOOR, "serve", folder, "--port=0", "--json"], {**os.environ, "SUBFLOOR_CACHE": cache}
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as server:
            try:
                link = urlsplit(json.loads(server.stdout.readline())["url"])
                connection, token = http.client.HTTPConnection(link.netloc), link.fragment.removeprefix("token=")
                for flags in FLAGS:
                    texts = (SOURCE.replace("EDIT", f"{edit + 3}.5f") for edit in range(UNCOUNTED + ROUNDS))
                    runs = [(_bare(t, flags, Path(folder)), _request(t, flags, connection, token)) for t in texts]
                    bare, request = map(statistics.median, zip(*runs[UNCOUNTED:], strict=True))
                    print(f"\n{flags}: gcc -c takes {1000 * bare:.0f} ms, and the request {1000 * request:.0f} ms")
                    met.append(judge("request / bare compile", request / bare, 3))
            finally:
                server.terminate()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
