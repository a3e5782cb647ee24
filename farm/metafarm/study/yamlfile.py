"""Reads a YAML file, with limits that keep an untrusted one from exhausting time or memory."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from metafarm.common.text import read_lines
from metafarm.errors import StudyError

MAX_BYTES, MAX_DEPTH, MAX_NODES = 1 << 20, 20, 100_000
_NO_BREAK = re.compile(r"(?:^|[-:,])[ \xa0]+", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys, and nesting or aliases that would take long to expand."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        mark = self.peek_event().start_mark
        if self._depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(None, None, f"nested over {MAX_DEPTH} deep", mark)
        alias = self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        children = [] if isinstance(node, yaml.ScalarNode) else node.value
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in children if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value!r} is repeated", key.start_mark
                    )
                seen.add(key.value)
            children = [value for _, value in children]
        if not alias:
            self._sizes[id(node)] = 1 + sum(self._sizes[id(child)] for child in children)
        # An alias of a node that is still open contains itself.
        if self._sizes.get(id(node), math.inf) > MAX_NODES:
            raise yaml.MarkedYAMLError(None, None, f"more than {MAX_NODES:,} values", mark)
        return node

    def construct_number(self, node: Any) -> Any:
        """Read integers as decimal only. YAML 1.1 takes 0400 as octal and 1:30 as ninety."""
        return int(node.value) if re.fullmatch(r"[-+]?\d{1,18}", node.value) else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_yaml(path: Path) -> Any:
    """Return a YAML file's content. An error gives the line, but not the file's name."""
    # Text that is copied from a web page may have no-break spaces where YAML needs plain ones.
    text = _NO_BREAK.sub(
        lambda match: match[0].replace("\xa0", " "), "".join(read_lines(path, MAX_BYTES))
    )
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = str(error.problem)
        if error.context and error.context_mark and error.context_mark.line + 1 != line:
            cause += f", {error.context} that begins on line {error.context_mark.line + 1}"
        remedy = "Indent with spaces, not tabs" if "'\\t'" in cause else "Correct the YAML there"
        raise StudyError(f"line {line}: {cause}. {remedy}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise StudyError(f"not YAML: {error}") from None
