"""A small EPUB."""

import io
import zipfile


def archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return buffer.getvalue()


EPUB = {
    "META-INF/container.xml": "<container><rootfile full-path='OPS/book.opf'/></container>",
    "OPS/book.opf": "<package xmlns='http://www.idpf.org/2007/opf'><item id='b' href='../a.html'/>"
    "<item id='a' href='z%20one.html'/><item id='c' href='cover.html'/><item id='n' href='n.html' properties='nav'/>"
    "<itemref idref='c' linear='no'/><itemref idref='n'/><itemref idref='a'/><itemref idref='b'/></package>",
    "a.html": "<p>It was unbelievable in 1984</p>",
    "OPS/z one.html": "<?xml version='1.0'?><html><title/><p>Zoë had tea &amp;&nbsp;cake.</p></html>",
    "OPS/cover.html": "Cover",
    "OPS/n.html": "Contents",
}
