"""The browser: what a page can reach, and what a bad page costs. Every address here is the test's own."""

import asyncio
import os
import random
import signal
import socketserver
import sys
import threading

import pytest
from PIL import Image
from playwright.async_api import async_playwright

import spicegym
from spicegym.concurrency import wait_for
from spicegym.envs.colbench.frontend import chromium
from spicegym.envs.colbench.frontend.chromium import Job, Renderer
from spicegym.envs.colbench.frontend.page import HEIGHT, MAX_HEIGHT, WIDTH, Page, as_image

RED = (255, 0, 0)
# Ten times as many shapes at each of nine levels.
EXPLODING = (
    '<svg><defs><rect id="g0" width="9" height="9"/>'
    + "".join(f'<g id="g{n + 1}">' + f'<use href="#g{n}"/>' * 10 + "</g>" for n in range(9))
    + '</defs><use href="#g9"/></svg>'
)


@pytest.fixture(scope="module")
def renderer():
    renderer = Renderer(chromium.find_chromium())
    yield renderer
    wait_for(renderer.browser.close())


@pytest.fixture
def draw(renderer):
    return lambda html, seconds=60: wait_for(renderer.render(Job(html, None, seconds)))


@pytest.fixture
def listener():
    """A loopback server that counts connections, and hangs up."""
    callers = []
    with socketserver.TCPServer(("127.0.0.1", 0), lambda _, caller, __: callers.append(caller)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}", callers
        server.shutdown()


def reaching_for(image, sheet, document):
    links = "".join(f'<link rel="{rel}" href="{sheet}">' for rel in ("stylesheet", "preconnect", "prefetch"))
    refresh = f"<meta http-equiv='refresh' content='0;url={document}'>"
    return [
        f"""{links}<style>@import "{sheet}"; @font-face{{font-family:f;src:url({image})}}</style>
        <h1 style="font-family:f;background:url({image})">Still here</h1><img src="{image}">
        <iframe src="{document}"></iframe><iframe srcdoc="{refresh}"></iframe>
        <object data="{document}"></object><embed src="{document}">
        <video src="{image}" poster="{image}"></video>
        <svg><image href="{image}" width="50" height="50"/></svg><script src="{sheet}"></script>
        <script>fetch("{document}"); document.body.style.background = "red"</script>""",
        f"{refresh}<h1>Still here</h1>",
    ]


def has_red(png):
    return RED in {colour for _, colour in as_image(png).getcolors(2**24)}


def texts(page):
    return [item.text for item in page.items if item.kind == "text"]


def test_a_page_reaches_no_server_and_no_file_though_a_plain_browser_would(draw, listener, tmp_path):
    address, callers = listener
    Image.new("RGB", (50, 50), RED).save(tmp_path / "a.png")
    (tmp_path / "a.css").write_text("h1{color:red}")
    (tmp_path / "a.html").write_text("<body bgcolor=red>")
    remote, local = (
        reaching_for(*(f"{base}/a.{kind}" for kind in ("png", "css", "html")))
        for base in (address, tmp_path.as_uri())
    )
    for html in remote + local:
        page = draw(html)
        assert texts(page) == ["Still here"] and not has_red(page.png)
    assert not callers

    async def in_plain_browser():
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium.find_chromium(), args=flags)
            tab = await browser.new_page(java_script_enabled=False)
            await tab.goto((tmp_path / "page.html").as_uri())
            return await tab.screenshot()

    (tmp_path / "page.html").write_text(f'<img src="{address}/a.png"><img src="{tmp_path.as_uri()}/a.png">')
    assert has_red(wait_for(in_plain_browser())) and callers


def test_a_page_looks_the_same_whatever_was_drawn_before(draw):
    html = """<style>@keyframes turn{to{rotate:1turn}}</style><input autofocus>
    <h1 style="animation:turn 1s infinite">Spinning</h1><marquee>Sliding</marquee><progress></progress>"""
    first = draw(html)
    draw('<body bgcolor=red><input autofocus value=old style="margin-top:3000px">')
    assert {draw(html + " " * n).png for n in range(1, 5)} == {first.png}


def test_the_whole_page_is_seen_up_to_a_limit(draw):
    sizes = [as_image(draw(f'<body style="margin:0;height:{n}px">Top').png).size for n in (9, 1500, 10**7)]
    assert sizes == [(WIDTH, HEIGHT), (WIDTH, 1500), (WIDTH, MAX_HEIGHT)]


def test_only_what_shows_is_listed(draw):
    styles = [
        "display:none",
        "opacity:0",
        "visibility:hidden",
        "color:#fff",
        "margin-left:-9000px;width:99px",
    ]
    assert texts(draw("<p>Seen</p>" + "".join(f'<p style="{s}">Unseen</p>' for s in styles))) == ["Seen"]


def test_a_placeholder_has_the_size_that_its_address_asks_for(draw):
    page = draw('<img src="/id/48/300/200"><img src="/150x50"><img src="logo.png">')
    assert [(item.width, item.height) for item in page.items] == [(300, 200), (150, 50), (600, 400)]
    assert ("image", "/logo.png") in page.missing


def test_one_browser_serves_many_pages_and_a_hung_one_costs_only_itself(renderer, draw):
    draw("Start")
    before = wait_for(renderer.browser.process_ids())
    jobs = [Job(EXPLODING, None, 3), *(Job(f"<h1>Page {n}</h1>", None, 60) for n in range(8))]

    async def together():
        return await asyncio.gather(*map(renderer.render, jobs))

    bad, *good = wait_for(together())
    assert bad in ("took over 3 s to draw", "crashed its tab")
    assert [texts(page) for page in good] == [[f"Page {n}"] for n in range(8)]
    assert texts(draw("After")) == ["After"] and wait_for(renderer.browser.process_ids()) == before


@pytest.mark.skipif(sys.platform != "linux", reason="memory is limited on Linux only")
def test_a_page_that_exhausts_its_memory_crashes_only_its_tab(monkeypatch):
    monkeypatch.setattr(chromium, "_TAB_MEMORY_BYTES", 800 * 2**20)
    renderer = Renderer(chromium.find_chromium())
    assert wait_for(renderer.render(Job(EXPLODING, None, 60))) == "crashed its tab"
    browser = renderer.browser
    assert (
        texts(wait_for(renderer.render(Job("After", None, 60)))) == ["After"] and renderer.browser is browser
    )
    wait_for(browser.close())


@pytest.mark.parametrize("kind", ["renderer", "browser"])
def test_a_killed_process_is_not_blamed_on_the_next_page(renderer, draw, kind):
    draw(f"Before the {kind}")
    state = random.getstate()
    for process in wait_for(renderer.browser.process_ids(kind)):
        os.kill(process, signal.SIGKILL)
    assert all(isinstance(draw(f"After the {kind} {n}"), Page) for n in range(2))
    assert random.getstate() == state, "starting a browser drew from the global generator"


def test_a_machine_too_slow_for_any_page_is_an_error_and_no_verdict(draw):
    with pytest.raises(spicegym.InfrastructureError, match="page_timeout"):
        draw("<h1>Innocent</h1>", seconds=1e-4)


def test_a_missing_or_broken_browser_is_named(monkeypatch, tmp_path):
    broken = tmp_path / "browser"
    monkeypatch.setenv("SPICEGYM_CHROMIUM", str(broken))
    with pytest.raises(spicegym.InputError, match="SPICEGYM_CHROMIUM"):
        chromium.find_chromium()
    broken.write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    with pytest.raises(spicegym.InfrastructureError, match="did not start"):
        wait_for(Renderer(chromium.find_chromium()).render(Job("Page", None, 60)))
