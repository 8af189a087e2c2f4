"""The chapters of an EPUB, in reading order."""

import posixpath
import unicodedata
from urllib.parse import unquote

from reinstate._errors import InputError
from reinstate._text.files import decode
from reinstate._text.markup import html_text, parse_xml

CONTAINER = "META-INF/container.xml"
_ENCRYPTION = "META-INF/encryption.xml"


def epub_text(members: dict[str, bytes], source: str, encoding: str | None) -> str:
    members = {_path(name): data for name, data in members.items()}

    def read(name: str) -> str:
        if name not in members:
            raise InputError(f"The EPUB {source} lacks its part {name!r}. Download it again, or save it as plain text.")
        return decode(members[name], f"{name} in {source}", encoding)

    def elements(name: str, tag: str) -> list[dict[str, str]]:
        return [dict(found.attrib) for found in parse_xml(read(name), f"{name} in {source}").iter(f"{{*}}{tag}")]

    package = next((_path(root.get("full-path", "")) for root in elements(CONTAINER, "rootfile")), "content.opf")
    manifest = {item.get("id"): item for item in elements(package, "item")}
    locked = elements(_ENCRYPTION, "CipherReference") if _ENCRYPTION in members else []
    locked_names = {_path(unquote(reference.get("URI", ""))) for reference in locked}

    chapters = []
    for entry in elements(package, "itemref"):
        item = manifest.get(entry.get("idref"), {"href": entry.get("idref", "")})
        is_text = (
            not item.get("media-type", "").startswith("image/") and "nav" not in item.get("properties", "").split()
        )
        if entry.get("linear") == "no" or not is_text:
            continue
        name = _path(posixpath.join(posixpath.dirname(package), unquote(item.get("href", "").partition("#")[0])))
        if name in locked_names:
            raise InputError(f"{source} is encrypted (DRM). Use a copy without DRM.")
        chapters.append(html_text(read(name), f"{name} in {source}"))
    return "\n\n".join(chapters)


def _path(name: str) -> str:
    return unicodedata.normalize("NFC", posixpath.normpath(name))
