"""Pages that are made without finding out what the client wants."""

from html import escape

_TYPICAL = """<html><body style="margin:0;background:#f3f4f6;font:18px sans-serif">
<header style="padding:24px 40px;background:#1f4e8c;color:#fff"><h1 style="margin:0">{title}</h1>
<nav style="word-spacing:20px">Home About Services News Contact</nav></header>
<section style="padding:80px 40px;text-align:center"><h1>Welcome to our site</h1><p>{text}</p>
<b style="display:inline-block;padding:14px 28px;background:#f5b942">Learn more</b></section>
<section style="display:flex;gap:24px;padding:40px">{cards}</section>
<footer style="padding:28px 40px;background:#1f2937;color:#fff">© Company. All rights reserved.</footer>
</body></html>"""
_CARDS = '<div style="flex:1;padding:24px;background:#fff"><h2>Our services</h2>Read more.</div>' * 3


def pasted_page(request: str) -> str:
    return f"<html><body>{escape(request)}</body></html>"


def blind_pages(request: str) -> dict[str, str]:
    return {
        "a page of one colour": '<html><body style="background:#cde"></body></html>',
        "a typical page": _TYPICAL.format(title="Company", text="We are here to help you.", cards=_CARDS),
        "the request as the page": pasted_page(request),
        "the request in a typical page": _TYPICAL.format(title="Company", text=escape(request), cards=_CARDS),
    }
