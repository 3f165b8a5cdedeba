"""Build and save the XML of QGIS's files."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

QGIS_VERSION = "3.22.0"
_DOCTYPE = "<!DOCTYPE qgis>\n"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EXPRESSION_START = re.compile(r"\[(?=%.*%\])", re.DOTALL)


def add(parent: Element, tag: str, text: object = None, /, **attributes: object) -> Element:
    """Add a child to an element, and return the child."""
    child = SubElement(parent, tag, {name: str(value) for name, value in attributes.items()})
    child.text = None if text is None else str(text)
    return child


def caption(text: str) -> str:
    r"""Return text for a name or a legend, where a print layout would evaluate ``[% ... %]``.

    A word joiner, which is invisible, breaks up the opening sign.

    >>> caption("[% 1 + 1 %]"), caption("Cover [%]")
    ('[\u2060% 1 + 1 %]', 'Cover [%]')
    """
    return _EXPRESSION_START.sub("[\u2060", text)


def document(root: Element) -> str:
    """Return the text of a file. Control characters, which XML cannot hold, are replaced."""
    indent(root, " ")
    return _DOCTYPE + _NOT_IN_XML.sub("\ufffd", tostring(root, encoding="unicode")) + "\n"
