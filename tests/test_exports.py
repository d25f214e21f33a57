import subprocess
import sys

import fanfuse


def test_every_export_resolves():
    assert [getattr(fanfuse, name).__name__ for name in fanfuse.__all__] == fanfuse.__all__


def test_core_imports_no_dependency():
    code = (
        "import sys; from fanfuse import Answerer, Fanout; print({'openai', 'tiktoken'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
