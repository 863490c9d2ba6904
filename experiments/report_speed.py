"""How long a large run's report takes to open: `python -m experiments.report_speed [RUN]`."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from playwright.sync_api import Browser, sync_playwright

from experiments.measuring import timed
from spicegym.benchmarks import evaluate, write_report
from spicegym.envs.colbench.frontend.chromium import find_chromium
from spicegym.runs.folder import EPISODES

_ENV, _EPISODES, _FEW = "Shop-v0", 10_000, 10
_ROUNDS = 5
# The page's own clock starts with the navigation.
_WHEN_DRAWN = """async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now();
}"""


def open_and_search(browser: Browser, report: Path) -> tuple[float, float, float]:
    """Seconds until a new tab is drawn, its processor time by then, and seconds to search all the text."""
    with browser.new_context() as context:
        context.set_default_timeout(0)
        page = context.new_page()
        tools = context.new_cdp_session(page)
        tools.send("Performance.enable")
        page.goto(report.as_uri(), wait_until="commit")
        opened = page.evaluate(_WHEN_DRAWN, "body[data-ready]")
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        started = page.evaluate("performance.now()")
        page.fill("[name=search]", "no episode says this")
        searched = page.evaluate(_WHEN_DRAWN, "#list[aria-busy=false]") - started
    return opened / 1000, metrics["ProcessTime"], searched / 1000


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run = Path(sys.argv[1]) if sys.argv[1:] else folder / "large"
        if not sys.argv[1:]:
            evaluate(_ENV, "expert", split="all", episodes=_EPISODES, out=run)
        evaluate(_ENV, "expert", episodes=_FEW, out=folder / "small")
        small = write_report(folder / "small")
        written, large = timed(lambda: write_report(run, out=folder / "large.html"))
        logs = sum(log.stat().st_size for log in run.rglob(EPISODES))
        size = large.stat().st_size
        print(f"{logs / 1e6:.1f} MB of episodes: a page of {size / 1e6:.1f} MB, written in {written:.1f} s")
        program = find_chromium()
        with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
            # In alternation, so that a busy spell slows both alike.
            rounds = [
                (open_and_search(browser, small)[0], *open_and_search(browser, large)) for _ in range(_ROUNDS)
            ]
    floors, opened, processor, searched = zip(*rounds, strict=True)
    ratio = median(opened) / median(floors)
    print(f"opens in {median(opened):.2f} s, at worst {max(opened):.2f}: {ratio:.1f} times {_FEW} episodes")
    print(f"of processor time, the tab takes {median(processor):.2f} s")
    print(f"a search of all its text takes {median(searched):.2f} s")


if __name__ == "__main__":
    main()
