"""What an instruction or intrinsic does and needs, by each instruction set's reference."""

from functools import lru_cache

from subfloor.arch import ARCHES
from subfloor.arch.headers import missing_note
from subfloor.features.explain.pasted import readings
from subfloor.model.arch import Arch
from subfloor.model.errors import SubfloorError, suggestion
from subfloor.model.reference import Entry


@lru_cache(maxsize=4096)  # Most instructions outlast an edit.
def sentence(arch: Arch, mnemonic: str, text: str = "") -> str | None:
    """One short sentence about a decoded instruction."""
    found = arch.reference().meaning(mnemonic, text.partition(" ")[2])
    return found.summary.partition(". ")[0].removesuffix(".") + "." if found else None


def _entries(name: str, operands: str, arches: list[Arch]) -> list[Entry]:
    entries = [entry for arch in arches for entry in arch.reference().instructions(name, operands)]
    if not entries:
        return [entry for arch in arches for entry in arch.reference().intrinsics(name)]
    entries = [entry for entry in entries if ARCHES[entry.family].reference().OPERANDS.search(operands)] or entries
    # `add.f32` is PTX, though SASS could have such a modifier too.
    return [entry for entry in entries if all(modifier.meaning for modifier in entry.modifiers)] or entries


def look_up(text: str, wanted: Arch | None = None) -> list[Entry]:
    """Every meaning of a name, or of the instruction in a line of assembly."""
    arches = [wanted] if wanted else list(ARCHES.values())
    candidates = readings(text)
    if not candidates:
        raise SubfloorError("There is no name to explain. Give one such as vfmadd231ps, HMMA or _mm256_add_ps.")
    for name, operands in candidates:
        if entries := _entries(name, operands, arches):
            return entries
    name, operands = candidates[0]
    if others := _entries(name, operands, [other for other in ARCHES.values() if other not in arches]):
        raise SubfloorError(f"'{name}' is for {others[0].family}, not {wanted}. Leave out --target.")
    known = sorted({word for each in arches for word in each.reference().names()})
    near = suggestion(name, known) or suggestion(name.partition(".")[0], known)
    hint = missing_note(name)
    raise SubfloorError(f"'{name}' is not a known instruction or intrinsic.{near}{' ' + hint if hint else ''}")
