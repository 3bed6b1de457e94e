"""The smallest PDF and Word files that hold a given text."""

import io
import zipfile

from pypdf import PdfWriter
from pypdf.generic import ContentStream, DecodedStreamObject, DictionaryObject, NameObject, NumberObject


def _dictionary(**entries):
    return DictionaryObject(
        {NameObject(f"/{k}"): NameObject(f"/{v}") if isinstance(v, str) else v for k, v in entries.items()}
    )


def _grey_dot():
    picture, one = DecodedStreamObject(), NumberObject(1)
    picture.update(
        _dictionary(Subtype="Image", ColorSpace="DeviceGray", Width=one, Height=one, BitsPerComponent=one)
    )
    picture.set_data(b"0")
    return picture


def pdf(*pages, password=None, pictures=None):
    """`pictures` gives the width and height of one on a page, by the page's number."""
    writer, saved = PdfWriter(), io.BytesIO()
    for number, text in enumerate(pages, 1):
        page, content = writer.add_blank_page(600, 800), ContentStream(None, writer)
        font = _dictionary(Type="Font", Subtype="Type1", BaseFont="Helvetica")
        page[NameObject("/Resources")] = _dictionary(Font=_dictionary(F1=font))
        drawn = ""
        if size := (pictures or {}).get(number):
            page["/Resources"][NameObject("/XObject")] = _dictionary(P=writer._add_object(_grey_dot()))
            drawn = f"q {size[0]} 0 0 {size[1]} 0 0 cm /P Do Q "
        content.set_data(f"{drawn}BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if password:
        writer.encrypt(password, algorithm="AES-256")
    writer.write(saved)
    return saved.getvalue()


def docx(heading, text):
    body = (
        f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr><w:r><w:t>{heading}</w:t></w:r></w:p>'
        f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"
    )
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w") as archive:
        archive.writestr(
            "word/document.xml", f'<w:document xmlns:w="{namespace}"><w:body>{body}</w:body></w:document>'
        )
    return saved.getvalue()
