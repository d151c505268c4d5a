"""The pages in Chromium, as their readers use them."""

import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from reported import HOSTILE, NAMES

from hermes_pl.commands import main
from hermes_pl.report import cases, write_script

A4_INSIDE_MARGINS = 718  # pixels


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        yield browser
        browser.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's page offline, and fails on any error or request of it."""
    faults, contexts = [], []

    def visit(result, width=1280, **settings):
        contexts.append(browser.new_context(offline=True, viewport={"width": width, "height": 900}, **settings))
        tab, path = (
            contexts[-1].new_page(),
            result if isinstance(result, Path) else result.save(tmp_path) / "report.html",
        )
        tab.on("request", lambda each: each.url.startswith(("data:", "blob:", "file:")) or faults.append(each.url))
        tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
        tab.on("pageerror", lambda error: faults.append(str(error)))
        tab.goto(path.as_uri())
        if path.name == "report.html":
            tab.wait_for_selector("body[data-drawn]")
        return tab

    yield visit
    for context in contexts:
        context.close()
    assert not faults


def point_at(tab, shape, across=0.5, down=0.5):
    shape.scroll_into_view_if_needed()
    box = shape.bounding_box()
    place = box["x"] + across * box["width"], box["y"] + down * box["height"]
    tab.mouse.move(*place)
    return place


def look_up(tab, text):
    tab.fill("input[type=search]", text)
    tab.keyboard.press("Enter")
    return tab.locator("#card")


def rows_of(table):
    return [row.locator("td").all_text_contents() for row in table.locator("tr").all()]


def test_a_node_is_found_with_its_times_infectors_and_infectees(lattice, visit):
    result = lattice[1]
    links = result.transmissions.query("cause == 'contact'")
    rivals = links.infectee.value_counts().loc[lambda counts: counts > 1]
    node = next(each for each in rivals.index if each in set(links.infector))
    tab, own = visit(result), result.nodes.loc[node]
    card = look_up(tab, f" {node} ")
    expect(card.locator("h2")).to_have_text(str(node))
    facts, causes, infectees = map(rows_of, card.locator("table").all())
    assert (
        dict(facts)["Infection"]
        == f"{own.infection_time:.0f} (90%: {own.infection_low:.0f} to {own.infection_high:.0f})"
    )
    for shown, end, other in ((causes, "infector", "infectee"), (infectees, "infectee", "infector")):
        stated = {int(name): float(text.strip("<>%")) for name, text in shown if name.isdigit()}
        assert stated == pytest.approx(dict(100 * links[links[other] == node].set_index(end).probability), abs=1.01)
    card.locator("button.node").last.click()
    expect(card.locator("h2")).to_have_text(infectees[-1][0])
    tab.keyboard.press("Escape")
    expect(card).to_be_hidden()


def test_the_table_sorts_and_pages(lattice, visit):
    tab, onward = visit(lattice[1]), lattice[1].onward_infections
    for _ in range(2):
        tab.get_by_role("button", name="Infected others").click()
    assert rows_of(tab.locator("#lookup tbody"))[0][0] == str(onward.idxmax())
    tab.get_by_role("button", name="Next").click()
    expect(tab.locator("#lookup [role=status]")).to_contain_text("16 to 30 of 100")


def test_a_click_in_any_figure_opens_that_node(hostile, visit):
    tab = visit(hostile)
    for name in ("graph", "forest", "sources", "spreaders", "heatmap"):
        expect(tab.locator("#card")).to_be_hidden()
        shape = tab.locator(f"#{name} .cartesianlayer {'.hm' if name == 'heatmap' else '.point'}").last
        x, y = point_at(tab, shape, down=0.45)
        hover = tab.locator(f"#{name} .hovertext").text_content()
        tab.mouse.click(x, y)
        expect(tab.locator("#card"), name).to_be_visible()
        assert tab.locator("#card h2").text_content() in hover, name
        tab.keyboard.press("Escape")


def test_a_page_that_is_cut_names_the_file_with_the_rest(lattice, visit, monkeypatch):
    monkeypatch.setattr(cases, "MOST_NODES", 5)
    tab = visit(lattice[1])
    expect(tab.locator("#lookup")).to_contain_text("Listing 5 of 100 nodes")
    card = look_up(tab, rows_of(tab.locator("#lookup tbody"))[0][0])
    assert card.locator("button.node").count() and "undefined" not in card.text_content()
    look_up(tab, "no such")
    expect(tab.locator("#lookup [role=status]")).to_contain_text("nodes.csv")


def test_a_forecast_is_marked_everywhere(lattice, forecast, visit):
    tab, seen = visit(forecast), (lattice[0].history.infection <= 8).sum()
    tiles = tab.locator("#estimates > div")
    expect(tiles.nth(0)).to_contain_text(re.compile(rf"Infected by time 8\s+{seen} of"))
    expect(tiles.nth(1)).to_contain_text("Forecast: infected by time 14")
    for name in ("curve", "heatmap", "forest", "reproduction"):
        expect(tab.locator(f"#{name} .shape-label-text")).to_have_text("Forecast")
    for name, shape, across in (("curve", ".nsewdrag", 0.9), ("heatmap", ".hm", 0.9), ("spreaders", ".point", 0.5)):
        point_at(tab, tab.locator(f"#{name} {shape}").first, across)
        expect(tab.locator(f"#{name} .hoverlayer")).to_contain_text("forecast")
    point_at(tab, tab.locator("#heatmap .hm"), 0.1)
    expect(tab.locator("#heatmap .hoverlayer")).to_contain_text(re.compile(r"time \d+Susceptible"))
    tab.get_by_label("Time", exact=True).press("End")
    expect(tab.locator(".slider output")).to_have_text("time 14 (forecast)")
    point_at(tab, tab.locator("#graph .cartesianlayer .point").first)
    expect(tab.locator("#graph .hoverlayer")).to_contain_text("time 14 (forecast)")
    late = forecast.nodes.query("infection_time > 8").index[0]
    expect(look_up(tab, str(late))).to_contain_text("Forecast: who would infect it")


def test_the_slider_plays_and_takes_keys(weekly, visit):
    tab = visit(weekly)
    slider, label = tab.get_by_label("Time", exact=True), tab.locator(".slider output")
    slider.press("Home")
    slider.press("ArrowRight")
    expect(label).to_have_text("2024-03-08 to 2024-03-14")
    tab.get_by_role("button", name="Play").click()
    expect(label).to_have_text("2024-03-29 to 2024-04-04")
    expect(tab.locator("#graph .cartesianlayer .point[style*='rgb(213, 94, 0)']")).to_have_count(6)
    assert set(NAMES[2:]) <= set(tab.locator("#graph .textpoint").all_text_contents())


def test_the_printed_page_fits_a4(weekly, visit):
    tab = visit(weekly)
    widest = "Math.max(...[...document.querySelectorAll('.main-svg')].map(svg => svg.getAttribute('width')))"
    tab.evaluate(f"addEventListener('beforeprint', () => window.printed = {widest})")
    assert tab.evaluate(widest) > A4_INSIDE_MARGINS
    tab.pdf(format="A4")
    assert tab.evaluate("window.printed") <= A4_INSIDE_MARGINS - 22
    tab.wait_for_function(f"() => {widest} > {A4_INSIDE_MARGINS}")
    tab.set_viewport_size({"width": A4_INSIDE_MARGINS, "height": 1000})
    tab.emulate_media(media="print")
    tab.wait_for_function(f"() => document.documentElement.scrollWidth <= {A4_INSIDE_MARGINS}")


def test_on_a_phone_nothing_is_covered_or_cut_and_a_swipe_scrolls(weekly, visit):
    tab = visit(weekly, 390, has_touch=True, is_mobile=True)
    assert tab.evaluate("document.documentElement.scrollWidth") == 390 and not tab.locator(".modebar-btn").count()
    boxes = "texts => texts.map(text => text.getBoundingClientRect().toJSON())"
    for name in ("forest", "heatmap", "spreaders"):
        ticks = sorted(tab.locator(f"#{name} .ytick text").evaluate_all(boxes), key=lambda box: box["top"])
        assert min(box["left"] for box in ticks) >= tab.locator(f"#{name}").bounding_box()["x"]
        assert all(upper["bottom"] <= lower["top"] + 2 for upper, lower in pairwise(ticks))
    tab.locator("#curve").scroll_into_view_if_needed()
    box, state = tab.locator("#curve").bounding_box(), "[scrollY, document.getElementById('curve').layout.xaxis.range]"
    scrolled, span = tab.evaluate(state)
    session, middle = tab.context.new_cdp_session(tab), box["y"] + box["height"] / 2
    for kind, moved in (("touchStart", 0), *(("touchMove", k) for k in range(20, 160, 20)), ("touchEnd", 0)):
        points = [{"x": 200 + moved / 4, "y": middle - moved}] * (kind != "touchEnd")
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    tab.wait_for_function(f"() => scrollY > {scrolled + 50}")
    assert tab.evaluate(state)[1] == span


def test_labels_stay_text(hostile, visit):
    tab = visit(hostile)
    for dot, label in zip(tab.locator("#graph .cartesianlayer .point").all(), hostile.labels, strict=True):
        point_at(tab, dot)
        tab.locator("#graph .hovertext", has_text=label).wait_for()
    for label in HOSTILE:
        expect(look_up(tab, label).locator("h2")).to_have_text(label)
    short = {label for label in HOSTILE if len(label) <= 20}
    for name in ("heatmap", "forest"):
        assert short <= set(tab.locator(f"#{name} .ytick").all_text_contents())
    assert HOSTILE[0] in tab.locator("#input").text_content()
    assert tab.locator(":is(main, aside) :is(a[href], a[*|href], b, img, script, tspan[style*=bold])").count() == 0
    assert tab.evaluate("window.hacked") is None


def test_a_page_says_when_its_shared_script_is_missing(lattice, browser, tmp_path):
    script = write_script(tmp_path / "100% of #1")
    report, tab = lattice[1].save(script.parent / "first", script=script) / "report.html", browser.new_page()
    tab.goto(report.as_uri())
    tab.wait_for_selector("body[data-drawn]")
    assert report.stat().st_size < 300_000
    script.unlink()
    tab.reload()
    assert script.name in tab.locator("#unpacking").text_content()


def test_an_index_leads_to_each_of_many_outbreaks(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("from,to\n0,1\n1,2\n2,3\n")
    states = {HOSTILE[1]: "IISS", "a/b #1": "IIIS"}
    rows = [(name, node, 3, state) for name, own in states.items() for node, state in enumerate(own)]
    pd.DataFrame(rows, columns=["outbreak", "node", "time", "state"]).to_csv("seen.csv", index=False)
    command = "infer --graph edges.csv --observations seen.csv --sources 1 --end 5 --steps 20 --out run"
    assert main(command.split()) == 0
    tab = visit(tmp_path / "run" / "outbreaks.html")
    shown = rows_of(tab.locator("tbody"))
    assert [(row[0], row[1][:17]) for row in shown] == [
        (HOSTILE[1], "2 of 4 (forecast:"),
        ("a/b #1", "3 of 4 (forecast:"),
    ]
    tab.get_by_role("link", name="a/b #1").click()
    expect(tab.locator("#estimates > div").first).to_contain_text(re.compile(r"time 3\s+3 of 4"))
    Path("run/outbreaks.html").write_text("my own page")
    assert main(command.split()) == 2 and Path("run/outbreaks.html").read_text() == "my own page"
