"""Elements of a picture. In an attribute's name, `_` stands for `-`."""

from xml.etree.ElementTree import Element, SubElement

_COLOURS = (
    *("#2563eb", "#f59e0b", "#16a34a", "#db2777", "#06b6d4", "#92400e"),
    *("#9333ea", "#64748b", "#dc2626", "#65a30d", "#0f766e", "#a16207"),
)


def colour(index: int) -> str:
    if index < len(_COLOURS):
        return _COLOURS[index]
    return f"hsl({index * 137.5 % 360:.0f} 55% {42 + index % 3 * 14}%)"


def add(parent: Element, tag: str, tip: str = "", **attributes: object) -> Element:
    """`tip` shows when the pointer rests on the element."""
    element = SubElement(parent, tag, {k.replace("_", "-"): str(v) for k, v in attributes.items()})
    if tip:
        SubElement(element, "title").text = tip
    return element


def text(parent: Element, x: float, y: float, words: str, **attributes: object) -> None:
    add(parent, "text", "", x=round(x, 1), y=round(y, 1), **attributes).text = words
