"""What DOCX, XLSX and PPTX files share: a ZIP archive of XML parts, with document properties."""

import io
import zipfile
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from fanfuse.documents.dates import format_iso_date
from fanfuse.documents.file_io import read_bytes
from fanfuse.errors import InputError

MAX_UNPACKED_BYTES = 512 * 2**20
MAX_ARCHIVE_ENTRIES = 50_000

_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
# Files that python-docx and python-pptx generate keep the dates of those libraries' blank templates.
_TEMPLATE_DATES = ("2013-12-23T23:15:00Z", "2013-01-27T09:14:16Z", "2013-01-27T09:15:58Z")
_PROPERTIES_PART = "docProps/core.xml"


class Package(NamedTuple):
    file: io.BytesIO
    title: str | None
    date: str | None


def open_package(path: Path, max_xml_bytes: int) -> Package:
    """Check the archive's declared sizes, which `zipfile` enforces, before any part is unpacked."""
    data = read_bytes(path)
    if data.startswith(_OLE_SIGNATURE):
        raise InputError("it needs a password, or has the binary format of Office 2003.")
    with zipfile.ZipFile(file := io.BytesIO(data)) as archive:
        entries = archive.infolist()
        if len(entries) > MAX_ARCHIVE_ENTRIES:
            raise InputError(
                f"{len(entries):,} archive entries is over the limit of {MAX_ARCHIVE_ENTRIES:,}."
            )
        xml_entries = [entry for entry in entries if entry.filename.lower().endswith((".xml", ".rels"))]
        for name, group, limit in (
            ("archive", entries, MAX_UNPACKED_BYTES),
            ("XML", xml_entries, max_xml_bytes),
        ):
            if (size := sum(entry.file_size for entry in group)) > limit:
                raise InputError(
                    f"its {name} unpacks to {size:,} bytes, over the limit of {limit >> 20} MiB."
                )
        if _PROPERTIES_PART not in archive.namelist():
            return Package(file, None, None)
        properties = parse_xml(archive.read(_PROPERTIES_PART))
    dates = map(properties.findtext, ("{*}modified", "{*}created"))
    date = next((date for date in dates if date and date not in _TEMPLATE_DATES), None)
    return Package(file, properties.findtext("{*}title"), format_iso_date(date))


def parse_xml(data: bytes) -> etree._Element:
    return etree.fromstring(data, etree.XMLParser(resolve_entities=False))
