"""Take the comments out of a YAML text by the keys that they belong to, and write a tree with such comments."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ruamel.yaml import YAML, MappingNode, SafeRepresenter, ScalarToken

Key = tuple[str, ...]  # from the root, which is ()

_WIDTH = 120


class Comment(NamedTuple):
    text: str
    ends_line: bool


def comments_of(text: str) -> dict[Key, list[Comment]]:
    """A comment belongs to the key on its line or, if it has the line to itself, to the next key."""
    bare = list(text)
    for token in YAML(typ="safe", pure=True).scan(text):
        if isinstance(token, ScalarToken):
            span = slice(token.start_mark.index, token.end_mark.index)
            bare[span] = re.sub(r"[^\n]", "x", text[span])
    keys = dict(reversed(list(_keys(YAML(typ="safe", pure=True).compose(text), ()))))
    found = defaultdict(list)
    for line, words in enumerate("".join(bare).split("\n")):
        before, sign, comment = words.partition("#")
        if sign:
            above, below = [at for at in keys if at <= line], [at for at in keys if at > line]
            at = max(above, default=None) if before.strip() else min(below, default=None) if above else None
            found[() if at is None else keys[at]].append(Comment(sign + comment.rstrip(), bool(before.strip())))
    return found


def dump(tree: Mapping[str, Any], comments: Mapping[Key, list[Comment]]) -> bytes:
    """Write an entry on one line where it fits there, and has no comment inside."""
    lines, was_long = [comment.text for comment in comments.get((), [])], False
    for index, (name, value) in enumerate(tree.items()):
        section = list(_lines((name,), value, comments))
        lines += [""] * (index > 0 and (was_long or len(section) > 1)) + section
        was_long = len(section) > 1
    return "".join(f"{line}\n" for line in lines).encode()


def _keys(node: Any, key: Key) -> Iterator[tuple[int, Key]]:
    for name, value in node.value if isinstance(node, MappingNode) else ():
        yield name.start_mark.line, (*key, name.value)
        yield from _keys(value, (*key, name.value))


def _lines(key: Key, value: Any, comments: Mapping[Key, list[Comment]]) -> Iterator[str]:
    indent, above = "  " * (len(key) - 1), list(comments.get(key, []))
    ending = f" {above.pop().text}" if above and above[-1].ends_line else ""
    yield from (indent + comment.text for comment in above)
    line = f"{indent}{_flow(key[-1])}: {_flow(value)}"
    has_inner = any(other[: len(key)] == key != other for other in comments)
    is_table = len(key) == 1 and isinstance(value, dict) and any(isinstance(v, dict) and v for v in value.values())
    if isinstance(value, dict) and value and (has_inner or is_table or len(line) > _WIDTH):
        yield f"{indent}{_flow(key[-1])}:{ending}"
        for name, inner in value.items():
            yield from _lines((*key, name), inner, comments)
    elif isinstance(value, list) and len(line) > _WIDTH:
        yield f"{indent}{_flow(key[-1])}:{ending}"
        yield from (f"{indent}  - {_flow(item)}" for item in value)
    else:
        yield line + ending


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> Any:
        """The C parser, which DVC uses where it is installed, refuses a bare `module:Class` between braces."""
        return super().represent_scalar(tag, value, '"' if ":" in value else style, anchor)


def _flow(value: Any) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width, yaml.sort_base_mapping_type_on_output = True, 2**20, False  # type: ignore[assignment]
    yaml.dump({"_": value}, text)
    return text.getvalue().strip().removeprefix("{_: ").removesuffix("}")
