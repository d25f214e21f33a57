"""Starts a real one-node OpenSearch on loopback."""

import json
import os
import shutil
import signal
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from tests.support.programs import find_free_port, require_program
from tests.support.server_process import (
    chown_to_server_user,
    create_server_directory,
    get_shared_server,
    run_server,
)

_JVM_OPTIONS = """\
-Xms384m
-Xmx384m
-XX:+UseSerialGC
-XX:TieredStopAtLevel=1
-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}
-javaagent:agent/opensearch-agent.jar
"""


def get_opensearch_url():
    """The URL of the server that all tests share. The first call starts it."""
    return get_shared_server(opensearch_server)


@contextmanager
def opensearch_server():
    """Yields the server's URL."""
    launcher = Path(require_program("opensearch"))
    program = launcher.resolve()
    # The Java that was installed with it goes first, as the system's may be too old.
    java = shutil.which("java", path=launcher.parent) or require_program("java")
    java_home = Path(java).resolve().parents[1]
    port = find_free_port()
    settings = {
        "discovery.type": "single-node",
        "network.host": "127.0.0.1",
        "http.port": port,
        "cluster.routing.allocation.disk.threshold_enabled": False,
    }
    with create_server_directory() as home:
        _link_installation(program.parents[1], home)
        (home / "config/jvm.options").write_text(_JVM_OPTIONS)
        (home / "config/opensearch.yml").write_text(json.dumps(settings))  # JSON is YAML
        chown_to_server_user(home)
        env = {
            "PATH": os.defpath,
            "OPENSEARCH_HOME": str(home),
            "OPENSEARCH_TMPDIR": str(home / "tmp"),
            "OPENSEARCH_JAVA_HOME": str(java_home),
        }
        with run_server([program], home, lambda: _is_ready(port), signal.SIGKILL, env):
            yield f"http://127.0.0.1:{port}"


def _link_installation(installed, home):
    """OpenSearch writes below its home, and the installed one may be read-only."""
    for name in ("bin", "lib", "agent"):
        (home / name).symlink_to(installed / name)
    for name in ("config", "modules", "plugins", "logs", "tmp"):
        (home / name).mkdir()
    for module in ("transport-netty4", "analysis-common", "lang-painless"):
        shutil.copytree(installed / "modules" / module, home / "modules" / module)
    shutil.copy(installed / "config/log4j2.properties", home / "config")


def _is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/_cluster/health?wait_for_status=green&timeout=5s")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
