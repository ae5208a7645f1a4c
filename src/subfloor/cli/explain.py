from functools import partial
from typing import Annotated, NamedTuple

from subfloor.cli.options import Answer
from subfloor.operations.explain import ExplainRequest, explain
from subfloor.operations.fields import Option
from subfloor.views.explain import rows


class Options(NamedTuple):
    words: Annotated[tuple[str, ...], Option("NAME", "a mnemonic, an intrinsic, or a whole instruction in quotes")]
    verbose: Annotated[bool, Option("-v --verbose", "list every intrinsic, however many")] = False


def answer(asked: partial[ExplainRequest], options: Options) -> Answer:
    report = explain(asked(" ".join(options.words)))
    return Answer(report, rows(report, options.verbose))
