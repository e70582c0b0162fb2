"""Working as HTML, with each number in the colour that it has in the picture."""

import html
import re

from microgrid.symbolic.term import Quantity
from microgrid.symbolic.writer import Writer


class HtmlWriter(Writer):
    def prose(self, text: str) -> str:
        return html.escape(text, quote=False)

    def number(self, text: str, quantity: Quantity | None) -> str:
        return text if quantity is None else f"<i class={quantity}>{text}</i>"

    def bare(self, text: str) -> str:
        return re.sub("<[^>]*>", "", text)
