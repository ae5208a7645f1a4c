"""The outline of Go."""

import tree_sitter_go
from tree_sitter import Language, Parser, Query

from subfloor.analysis.source.syntax import spelling
from subfloor.analysis.source.trees import Routine, TreeOutline

_GRAMMAR = Language(tree_sitter_go.language())
_QUERY = Query(
    _GRAMMAR,
    """(comment) @comment (ERROR) @error (for_statement) @loop
    [(function_declaration) (method_declaration) (func_literal)] @routine""",
)


class GoOutline(TreeOutline):
    def __init__(self, text: str) -> None:
        data = text.encode(errors="replace")
        super().__init__(data, Parser(_GRAMMAR).parse(data).root_node, _QUERY)
        for node in self._found("loop"):
            self._add_loop(node, node.children[-1])
        for node in self._found("routine"):
            if body := node.child_by_field_name("body"):  # One without is written in assembly.
                self._add_routine(Routine(node.start_byte, body, spelling(node.child_by_field_name("name"))))

    def statement_at(self, line: int) -> range:
        return range(line, line + 1)
