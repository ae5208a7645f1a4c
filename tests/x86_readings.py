"""All that subfloor knows of pieces of x86 code. As a program, it tells the same without iced."""

import pickle
import random
import sys

ADDRESS = 0x401000


def readings(pieces, whole: bool) -> list:
    """For each piece, its instructions; or, unless `whole`, just its first."""
    from subfloor.arch.x86.decoder import X86Decoder
    from subfloor.arch.x86.engine import iced
    from subfloor.arch.x86.relative import unplaced
    from subfloor.model.instruction import Work

    def fields(instruction, in_att):
        if instruction.form.work is Work.UNDECODED:
            return None
        known = {name: getattr(instruction, name) for name in instruction.__slots__}
        encoding = known.pop("encoding")
        known |= {"operands": encoding.operands(), "statements": encoding.lift(instruction)}
        return known | {"text": instruction.text, "att": in_att.text}

    found, decoder = [], X86Decoder()
    for piece in pieces:
        code = piece if whole else piece[: next(iter(iced.Decoder(64, piece))).len]
        both = zip(decoder.decode(code, ADDRESS), decoder.decode(code, ADDRESS, "att"), strict=True)
        found.append(([fields(*pair) for pair in both], unplaced(code, ADDRESS)))
    return found


def random_instructions(count: int, seed: int) -> list[bytes]:
    """Bytes that begin as each kind of encoding does."""
    rng, found = random.Random(seed), []
    for _ in range(count):
        byte, unused = rng.randrange, rng.choice((0, 0x78))
        legacy = [*rng.choice(([], [], [0x66], [0xF2], [0xF3])), *[0x40 + byte(16)] * byte(2)]
        head = rng.choice(
            (
                legacy,
                [*legacy, 0x0F],
                [*legacy, 0x0F, rng.choice((0x01, 0x38, 0x38, 0x3A, 0xAE))],
                [0xC5, byte(256) | unused],
                [0xC4, byte(8) << 5 | byte(1, 4), byte(256) | unused],
                [0x8F, byte(8) << 5 | byte(8, 11), byte(256) & ~3 | unused],
                *[
                    [
                        0x62,
                        byte(16) << 4 | rng.choice((1, 2, 2, 3, 5, 6)),
                        byte(256) | 4 | unused,
                        byte(256) | byte(9) & 8,
                    ]
                ]
                * 4,
            )
        )
        odd = rng.choices((0x26, 0x2E, 0x3E, 0x64, 0x65, 0x66, 0x67, 0xF0, 0xF2, 0xF3, 0x48), k=byte(8) // 3 * byte(2))
        operands = rng.choice((byte(256), byte(192, 256), 0xC0 + 9 * byte(8))), rng.choice((byte(256), byte(34)))
        found.append(bytes([*odd, *head, byte(256), *operands]) + rng.randbytes(10))
    return found


if __name__ == "__main__":
    sys.modules["iced_x86"] = None
    pickle.dump(readings(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
