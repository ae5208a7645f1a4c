"""Two versions of a free function of numbers and slices, each built as a program, run on the same seeded inputs."""

import os
import re
from statistics import median

from subfloor.features.fix.mender import Comparison
from subfloor.features.fix.rust.loops import Loop, written
from subfloor.features.fix.workshop import Workshop
from subfloor.host import process
from subfloor.host.files import save
from subfloor.host.tools import on_path
from subfloor.model.errors import Unknown
from subfloor.model.program import Build
from subfloor.toolchains import cargo

_NUMBER = re.compile(r"[iu](8|16|32|64|size)|f32|f64")
_ROUNDS, _SECONDS = 15, 60
# A line for each call: its length, whether it panicked, and a hash of its result and arguments.
_MAIN = """
fn main() {
    use std::hash::{Hash, Hasher};
    extern "C" {
        fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
        fn setrlimit(what: i32, to: &[u64; 2]) -> i32;
    }
    let now = || { let mut time = [0; 2]; unsafe { clock_gettime(3, &mut time) }; time[0] * 1_000_000_000 + time[1] };
    unsafe { setrlimit(1, &[0; 2]); setrlimit(2, &[2 << 30; 2]); setrlimit(4, &[0; 2]); }
    std::panic::set_hook(Box::new(|_| {}));
    let is_timed = std::env::args().len() > 1;
    let lengths: &[usize] = if is_timed { &[4096] } else { &[0, 1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 65, 257, 1000] };
    for &length in lengths { for round in 0..if is_timed { 1 } else { 6u64 } {
        let state = std::cell::Cell::new(length as u64 * 8 + round + 1);
        let next = || { state.set(state.get().wrapping_mul(6364136223846793005).wrapping_add(1)); state.get() >> 33 };
        let size = |position: usize| match round {
            0 => length + 2 * position,
            1 => length + 2,
            2 => length,
            _ => (length + next() as usize % 4).saturating_sub(1),
        };
        let number = || (next() % 4000) as f64 * 0.0173 + if round % 2 == 0 { 1.0 } else { -35.0 };
        DECLARATIONS
        let function = std::hint::black_box(NAME as fn(BLANKS) -> _);
        let mut call = || std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| function(ARGUMENTS))).ok();
        if is_timed {
            let batch = |_| { let start = now(); if (0..32).all(|_| call().is_some()) { now() - start } else { 0 } };
            return println!("{}", (0..25).map(batch).min().unwrap());
        }
        let (result, mut hasher) = (call(), std::collections::hash_map::DefaultHasher::new());
        format!("{:?} {:?}", result, (OUTPUTS)).hash(&mut hasher);
        println!("{} {} {}", length, result.is_some(), hasher.finish());
    } }
}
"""


def _main(loop: Loop) -> str:
    function = loop.function
    if not function.parent or function.parent.type != "source_file" or function.child_by_field_name("type_parameters"):
        raise Unknown("it is not a plain function at the top of its file")
    declarations, arguments, outputs = [], [], []
    for number, parameter in enumerate(loop.parameters):
        own, name = parameter.element or parameter.type, f"argument{number}"
        if not _NUMBER.fullmatch(own):
            raise Unknown(f"the harness cannot make a `{parameter.type or 'self'}`")
        value = "length" if parameter.type == "usize" else f"number() as {own if own[0] == 'f' else f'i64 as {own}'}"
        value = f"(0..size({number})).map(|_| {value}).collect::<Vec<{own}>>()" if parameter.element else value
        declarations.append(f"let mut {name} = {value};")
        arguments.append(("&mut " if parameter.is_mutable else "&" * bool(parameter.element)) + name)
        outputs += [f"&{name},"] * parameter.is_mutable
    parts = {
        "DECLARATIONS": " ".join(declarations),
        "NAME": written(function.child_by_field_name("name")),
        "BLANKS": ", ".join(re.sub(r"'\w+", "", parameter.type) for parameter in loop.parameters),
        "ARGUMENTS": ", ".join(arguments),
        "OUTPUTS": " ".join(outputs),
    }
    return re.sub("|".join(parts), lambda found: parts[found[0]], _MAIN)


def _program(shop: Workshop, build: Build, text: str, main: str, added: tuple[str, ...]) -> str:
    folder = shop.folder()
    text = re.sub(r"\bfn\s+main\b", "fn subfloor_old_main", text)
    source, path = (
        save(folder, "trial.rs", (text + main).encode(errors="surrogateescape")),
        os.path.join(folder, "trial"),
    )
    own = ("--edition=2021", "-O", *cargo.split_flags(build.flags)[1]) if build.is_package else build.flags
    flags = [flag for flag in (*own, *added) if not flag.startswith(("--crate-type", "-Cdebuginfo"))]
    rustc = on_path((not build.is_package and shop.given.cc) or "rustc") or os.path.expanduser("~/.cargo/bin/rustc")
    if process.run([rustc, *flags, "-Awarnings", source, "-o", path], seconds=_SECONDS).status:
        raise Unknown("it does not build as a program of its own")
    return path


def _said(*command: str) -> list[str]:
    try:
        done = process.run(command, folder=os.path.dirname(command[0]), seconds=_SECONDS)
    except process.TimedOut:
        raise Unknown("it takes too long") from None
    return done.output.split("\n")[:-1] + ["crashed"] * bool(done.status)


def compare(shop: Workshop, build: Build, loop: Loop, texts: tuple[str, str], flags: tuple[str, ...]) -> Comparison:
    """`texts` is the original and the draft."""
    main = _main(loop)
    programs = [_program(shop, build, text, main, added) for text, added in zip(texts, ((), flags), strict=True)]
    before, after = map(_said, programs)
    if "crashed" in before or sum(" true " in line and not line.startswith(("0 ", "1 ")) for line in before) < 3:
        raise Unknown("the original does not get through its loop on made-up inputs")
    if wrong := next((old for old, new in zip(before, [*after, ""], strict=False) if old != new), None):
        panics = ", where the original panics" * (" false " in wrong)
        return Comparison(difference=f"Its results differ at length {wrong.split()[0]}{panics}.")
    times = [[_said(program, "time")[-1] for program in programs] for _ in range(_ROUNDS)]
    if not all(time.isdecimal() and int(time) for pair in times for time in pair):
        return Comparison(len(before), note="it does not survive being repeated")
    least = min(int(old) for old, _ in times) / min(int(new) for _, new in times)
    return Comparison(len(before), (least + median(int(old) / int(new) for old, new in times)) / 2)
