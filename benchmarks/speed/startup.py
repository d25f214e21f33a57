"""The table of start-up times, each in a new process."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

from benchmarks.quality.tables import Table
from benchmarks.speed.workload import Workload

_COMMANDS = {
    "`import openai`, for comparison": ["-c", "import openai"],
    "`import fanfuse`": ["-c", "import fanfuse"],
    "`from fanfuse import Answerer, Fanout`": ["-c", "from fanfuse import Answerer, Fanout"],
    "`fanfuse --help`": ["-m", "fanfuse", "--help"],
}
_ROUND_COUNT = 3


def build_startup_tables(workload: Workload, time_scale: float) -> Iterator[Table]:
    rows = [
        [label, f"{1000 * min(_time_python(arguments) for _ in range(_ROUND_COUNT)):,.0f}"]
        for label, arguments in _COMMANDS.items()
    ]
    yield Table("Start-up time, including the interpreter's", ["command", "ms"], rows)


def _time_python(arguments: list[str]) -> float:
    # An installed package has its bytecode, so the first round may write it.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start_time
