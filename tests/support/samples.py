"""Runs the Python samples of a Markdown page."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SAMPLE = re.compile(r"(?:<!-- run by (\S+) -->\n+)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def list_samples(page):
    """Pairs of the test file that a sample is marked for (or "") and its code."""
    return _SAMPLE.findall((ROOT / page).read_text(encoding="utf-8"))


def run_page(page, marked_for=None, namespace=None):
    """Run the unmarked samples in order, or those marked for one test file. Returns their variables."""
    expected_marker = Path(marked_for).resolve().relative_to(ROOT).as_posix() if marked_for else ""
    selected = [code for test_file, code in list_samples(page) if test_file == expected_marker]
    assert selected, f"{page} has no such sample"
    namespace = {"__name__": "sample", **(namespace or {})}
    for code in selected:
        result = eval(compile(code, str(page), "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.iscoroutine(result):
            asyncio.run(result)
    return namespace
