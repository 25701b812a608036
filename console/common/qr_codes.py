import qrcode
from django.utils.safestring import SafeString, mark_safe
from qrcode.image.svg import SvgPathFillImage


def qr_code(text: str) -> SafeString:
    """As an inline SVG, which holds only the shapes and none of the text."""
    return mark_safe(qrcode.make(text, image_factory=SvgPathFillImage).to_string(encoding="unicode"))
