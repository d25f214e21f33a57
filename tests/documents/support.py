from pathlib import Path

from fanfuse.documents import read_passages


def write_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_texts(name, content, **options):
    return [passage.text for passage in read_passages(write_file(name, content), **options)]
