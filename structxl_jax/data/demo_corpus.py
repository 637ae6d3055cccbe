"""The English that ships with Python: its help topics and the standard library's docstrings."""

import ast
import re
import sysconfig
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idle_test", "pydoc_data", "encodings"}
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_MIN_LETTER_SHARE = 0.7  # of a paragraph's visible characters; tables and code have fewer


def demo_documents() -> Iterator[str]:
    """One document for each help topic or module. Topics overlap, so repeated paragraphs are dropped."""
    from pydoc_data.topics import topics

    seen: set[str] = set()
    for texts in [*([topics[name]] for name in sorted(topics)), *map(_docstrings, _modules())]:
        fresh = [paragraph for paragraph in dict.fromkeys(_prose(texts)) if paragraph not in seen]
        seen.update(fresh)
        if fresh:
            yield "\n\n".join(fresh)


def _modules() -> list[Path]:
    root = Path(sysconfig.get_path("stdlib"))
    tops = [top for top in root.iterdir() if top.is_dir() and top.name not in _SKIPPED_FOLDERS]
    files = [*root.glob("*.py"), *(file for top in tops for file in top.rglob("*.py"))]
    return sorted(file for file in files if _SKIPPED_FOLDERS.isdisjoint(file.relative_to(root).parts))


def _docstrings(module: Path) -> list[str]:
    """Parsed and not imported: importing some modules opens a window or a browser."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_docstrings_in(ast.parse(module.read_bytes())))
    except (SyntaxError, OSError):
        return []


def _docstrings_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DOCUMENTED) and (docstring := ast.get_docstring(node)):
        yield docstring
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield from _docstrings_in(child)


def _prose(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        for paragraph in re.split(r"\n\s*\n", text):
            words = paragraph.split()
            line, visible = " ".join(words), "".join(words)
            is_prose = line.isprintable() and sum(map(str.isalpha, visible)) > _MIN_LETTER_SHARE * len(
                visible
            )
            if is_prose and ">>>" not in line:
                yield line
