"""`profile --from` and `--html`, on files from the real `perf record`, with `perf script` as the witness."""

import os
import random
import shutil
import subprocess
from collections import Counter
from html.parser import HTMLParser

import pytest
from support import assert_refused, tool

from subfloor.formats.profiles import perf_data
from subfloor.model.errors import SubfloorError

PROGRAM = r"""
#include <fcntl.h>
#include <time.h>
#include <unistd.h>
typedef float wide __attribute__((vector_size(16), aligned(4)));
_Alignas(64) char bytes[1 << 16];
__attribute__((noipa)) double chain(double x, long n) {
    while (n--) x = x * 0.5 + 1; /* </td><script>alert("&")</script> */
    return x;
}
__attribute__((noipa)) void loose(char *at, long n) {
    for (long i = 0; i < n; i++) *(wide *)(at + 64 * i) += 1;
}
__attribute__((noipa)) void *follow(void **at, long n) {
    while (n--) at = *at;
    return at;
}
int main(void) {
    void *self = &self;
    while (clock() < CLOCKS_PER_SEC * 0.05) chain(1, 100000);
    while (clock() < CLOCKS_PER_SEC * 0.10) for (int i = 0; i < 500; i++) loose(bytes + 56, 256);
    while (clock() < CLOCKS_PER_SEC * 0.15) follow(&self, 100000);
    for (int zero = open("/dev/zero", O_RDONLY); clock() < CLOCKS_PER_SEC * 0.17;) read(zero, bytes, sizeof bytes);
}
"""
WAYS = {
    "plain": "-e cpu-clock",
    "chains": "-e cpu-clock -g --user-regs",
    "dwarf": "-e cpu-clock --call-graph dwarf,512",
    "packed": "-e cpu-clock -z --user-regs --buildid-mmap",
    "several": "-e page-faults/period=1/,cpu-clock --user-regs --sample-cpu",
    "unlike": "-e page-faults/call-graph=fp/,task-clock/period=250000/ --user-regs",
    "pipe": "-e cpu-clock,page-faults --user-regs",
    "threads": "-e cpu-clock --threads --user-regs",
    "faults": "-e page-faults",
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("perf files")
    (folder / "work.c").write_text(PROGRAM)
    tool("gcc", "-O2", "-g", "-Wl,--build-id", "work.c", "-o", "work", cwd=folder)

    def recorded(way):
        path = folder / way
        if not path.exists():
            command = ["perf", "record", "-q", "-N", "--no-bpf-event", *WAYS[way].split(), "-o"]
            if way == "pipe":
                path.write_bytes(subprocess.check_output([*command, "-", "./work"], cwd=folder))
            else:
                tool(*command, way, "./work", cwd=folder)
        return path

    return recorded


def kinds(report):
    return {loop["function"]: [hazard["kind"] for hazard in loop["hazards"]] for loop in report["loops"][::-1]}


@pytest.mark.parametrize("way", [way for way in WAYS if way != "faults"])
def test_every_way_to_record_agrees_with_perf(cli, recorded, way):
    outcome = cli("profile", "--from", recorded(way), "--json")
    report = outcome.json
    shown = tool("perf", "script", "-G", "-F", "event,ip,sym", "-i", recorded(way)).splitlines()
    seen = [line.split() for line in shown if "-clock" in line]
    assert (outcome.status, report["samples"], report["exit_code"]) == (0, len(seen), None)
    expected = Counter("[kernel]" if int(words[1], 16) >> 63 else words[2] for words in seen)
    ours = Counter({function["name"]: function["samples"] for function in report["functions"]})
    assert all(ours[name] == expected[name] for name in ("chain", "loose", "follow", "[kernel]"))
    assert kinds(report)["chain"] == ["low-ilp"]
    assert ("misaligned" in kinds(report)["loose"]) == (way != "plain")
    assert any("no registers" in note for note in report["notes"]) == (way == "plain")
    assert not any("damaged" in note or "malformed" in note for note in report["notes"])


def test_without_registers_a_chain_of_loads_is_not_called_a_stall(cli, recorded):
    assert kinds(cli("profile", "--from", recorded("chains"), "--json").json)["follow"] == ["stall"]
    loop = next(
        x for x in cli("profile", "--from", recorded("plain"), "--json").json["loops"] if x["symbol"] == "follow"
    )
    assert (loop["verdict"], loop["hazards"]) == ("unknown", [])


def test_other_events_are_kept_apart(recorded):
    recording = perf_data.read(recorded("several").read_bytes(), "f").recording
    shown = tool("perf", "script", "-F", "event", "-i", recorded("several"))
    assert {name: len(samples) for name, samples in recording.counters.items()} == {
        "page-faults": shown.count("page-faults")
    }


@pytest.mark.parametrize("way", ["plain", "packed", "pipe"])
def test_a_rebuilt_or_deleted_program_is_not_read(cli, recorded, way):
    path = recorded(way)
    program, kept = path.parent / "work", path.parent / "kept"
    os.rename(program, kept)
    try:
        assert "gone" in cli("profile", "--from", path).out
        tool("gcc", "-O1", "-Wl,--build-id", "work.c", "-o", "work", cwd=path.parent)
        report = cli("profile", "--from", path, "--json").json
        assert any("has changed" in note for note in report["notes"]) and "chain" not in kinds(report)
    finally:
        os.replace(kept, program)


@pytest.mark.parametrize("way", ["chains", "packed", "pipe"])
def test_a_cut_file_gives_some_of_its_samples_with_a_note(recorded, way):
    data, rng = recorded(way).read_bytes(), random.Random(way)
    whole, readable = set(perf_data.read(data, "f").recording.samples), 0
    whole |= {sample._replace(registers=()) for sample in whole}  # What names the registers comes last in the file.
    for size in [*range(0, 400, 7), *(rng.randrange(len(data)) | 1 for _ in range(30)), len(data) - 5]:
        try:
            recording, notes, _ = perf_data.read(data[:size], "f")
        except SubfloorError:
            continue
        readable += 1
        assert set(recording.samples) <= whole and ("cut off" in notes[0] or size >= len(data) - 8)
    assert readable


def test_a_recording_that_perf_never_finished(cli, recorded, tmp_path):
    data = bytearray(recorded("chains").read_bytes())
    end = int.from_bytes(data[40:48], "little") + int.from_bytes(data[48:56], "little")
    data[48:56] = bytes(8)
    (tmp_path / "killed").write_bytes(data[:end])
    report = cli("profile", "--from", "killed", "--json").json
    assert "cut off" in report["notes"][0] and "misaligned" in kinds(report)["loose"]


@pytest.mark.parametrize("way", ["several", "packed", "pipe"])
def test_damage_gives_a_report_or_a_refusal(cli, recorded, tmp_path, way):
    original, rng = recorded(way).read_bytes(), random.Random(way)
    for _ in range(25):
        data = bytearray(original)
        for _ in range(rng.choice((1, 4, 60))):
            data[rng.randrange(rng.choice((120, 600, 5000, len(data))))] = rng.choice((0, 255, rng.randrange(256)))
        (tmp_path / "damaged").write_bytes(data)
        outcome = cli("profile", "--from", "damaged", "--html", "page.html")
        assert "sample" in outcome.out if outcome.status == 0 else outcome.status == 2 and "damaged" in outcome.err


def test_refusals(cli, recorded, write, tmp_path):
    assert_refused(cli("profile", "--from", recorded("faults")), "page-faults only", "cpu-clock")
    assert_refused(cli("profile", "--from", "absent"), "no such file")
    assert_refused(cli("profile", "--from", write("notes", "some words")), "no perf.data file")
    assert_refused(cli("profile", "--from", write("other", "2ELIFREP and more")), "big-endian")
    assert_refused(cli("profile", "--from", recorded("plain"), "./work"), "names its own programs")
    shutil.copy(recorded("plain"), tmp_path / "perf.data")
    assert_refused(cli("profile", "--from", "perf.data", "--html", "./perf.data"), "overwrite")
    assert_refused(cli("profile", "--from", "perf.data", "--html", "."), "name of a file")
    assert_refused(cli("profile", "--html", "absent/page.html", "--", "touch", "ran"), "folder is missing")
    assert not (tmp_path / "ran").exists()


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, words):
        self.words += words


def test_the_page_stands_alone_and_holds_users_text_as_text(cli, recorded, tmp_path):
    name = '"><img src=x>\udcff'
    shutil.copy(recorded("chains"), tmp_path / name)
    report = cli("profile", "--from", name, "--html", "my page.html", "--json").json
    text = (tmp_path / "my page.html").read_text()
    page = Page(text)
    assert not {tag for tag, _ in page.tags} & {"script", "img", "link", "iframe"}
    assert "url(" not in text and "prefers-color-scheme: dark" in text
    links = [attributes["href"] for _, attributes in page.tags if "href" in attributes]
    assert links == [f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes] != []
    assert '</td><script>alert("&")</script>' in page.words and name[:-1] in page.words
    for loop in report["loops"]:
        assert all(hazard["evidence"] in page.words and hazard["remedy"] in page.words for hazard in loop["hazards"])
        assert all(line["text"] in page.words for line in loop["listing"])
    bars = [attributes["aria-label"] for _, attributes in page.tags if attributes.get("role") == "img"]
    assert len(bars) == 1 + len(report["loops"]) and "low-ilp" in bars[0] and "misaligned" in bars[0]
    assert sum(float(part.split()[-1][:-1]) for part in bars[0].split(", ")) == pytest.approx(100, abs=3)
    assert sorted(os.listdir(tmp_path)) == sorted([name, "my page.html"])


def test_a_page_for_a_program_that_fails_at_once(cli, tmp_path):
    assert cli("profile", "false", "--html", "page.html").status == 1
    assert "exited with status 1" in Page((tmp_path / "page.html").read_text()).words
