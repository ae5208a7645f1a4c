"""`fix` on the first scalar loops that `survey` ranks in a project, with every assumption allowed.

python benchmarks/fix_projects.py FOLDER_WITH_COMPILE_COMMANDS [COUNT]
"""

import json
import subprocess
import sys
from typing import get_args

from subfloor.features.fix.draft import Assumption

ASSUMED = [f"--assume={what}" for what in get_args(Assumption)]


def subfloor(*words: str) -> dict:
    command = [sys.executable, "-m", "subfloor", words[0], "--json", *words[1:]]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


def main(project: str, count: str = "10") -> None:
    rows = subfloor("survey", project, "-j", "1")["rows"]
    for row in [row for row in rows if row["command"][1] == "fix"][: int(count)]:
        report = subfloor("fix", *ASSUMED, *row["command"][2:])
        print(f"{row['file']}:{row['line']} {row['function'][:50]}", report.get("error", ""), flush=True)
        for attempt in report.get("attempts", ()):
            print(f"    {attempt['verdict']}: {attempt['cause'] or attempt['summary']}")
        for fix in report.get("fixes", ()):
            print(f"    {fix['remedy']}: {fix['basis']}, {fix['speedup']} times, {fix['assumes']} {fix['note']}")
        for refused in () if report.get("fixes") else report.get("refused", [])[-3:]:
            print(f"    refused {refused['remedy']}: {refused['reason'][:120]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
