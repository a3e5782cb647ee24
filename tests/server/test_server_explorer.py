"""The explorer in real Chromium. Set METAFARM_SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import film_study
from metafarm import campaign, load_model, open_dataset, simulate
from metafarm.common.storage import Folder
from metafarm.dataset.schema import PROGRESS
from metafarm.formats.campaign import Record
from metafarm_training.campaigns import running
from metafarm_training.data.examples import load_examples
from metafarm_training.fitting.placement import in_process
from metafarm_training.fitting.train import train_on
from served_data import MARKUP, RECIPE, TOKEN, post_outputs, posts, serving, write

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"The explorer's tests need one of {', '.join(BROWSERS)} on PATH.")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def page(browser, request):
    """Fails its test if a script fails, or if anything is asked of another host."""
    page, errors, urls = browser.new_page(viewport={"width": 1440, "height": 1400}), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
    page.on("request", lambda asked: urls.append(asked.url))
    yield page
    if folder := os.environ.get("METAFARM_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in urls)


def traces(page, chart):
    expect(page.locator(f"#{chart} .main-svg").first).to_be_visible()
    return page.evaluate("id => document.getElementById(id).data", chart)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_filter_colour_and_click_a_point(page, address, frame):
    page.goto(address)
    expect(page.locator("#count")).to_have_text("200 rows")
    page.fill("#where", "lenght > 300")
    page.press("#where", "Enter")
    expect(page.locator("main")).to_contain_text("Did you mean 'length'?")

    page.fill("#where", '"length" > 300')
    page.press("#where", "Enter")
    kept = frame[frame.length > 300]
    expect(page.locator("#count")).to_have_text(f"{len(kept)} rows")
    page.fill("#colour", "at(transmittance_y, 600)")
    page.press("#colour", "Enter")
    expect(page.locator("#space .colorbar")).to_contain_text("at(transmittance_y, 600)")
    assert traces(page, "space")[0]["marker"]["color"] == [v[10] for v in kept.transmittance_y]

    page.mouse.click(*centre(page.locator("#space .point").nth(5)), delay=100)
    row = kept.iloc[5]
    expect(page.locator("#details")).to_contain_text(row.id)
    assert traces(page, "spectrum")[0]["y"] == row.transmittance_x.tolist()
    phase = np.degrees(np.unwrap(np.arctan2(row.t_xx_im, row.t_xx_re)))
    np.testing.assert_allclose(traces(page, "phase")[0]["y"], phase, atol=1e-3)
    fin = page.locator("#structure .above path").first.bounding_box()
    assert fin["width"] / fin["height"] == pytest.approx(row.length / row.width, rel=0.01)
    page.reload()  # the address holds the view
    expect(page.locator("#count")).to_have_text(f"{len(kept)} rows")

    page.fill("#y", missing_in_first := f"1 / (length - {kept.length.iloc[0]})")
    page.press("#y", "Enter")
    expect(page.locator("#space .ytitle")).to_have_text(missing_in_first)
    expect(page.locator("#space .trace").first.locator(".point")).to_have_count(len(kept) - 1)


def test_a_sloped_pillar_narrows_and_the_lattice_and_light_are_named(page, tmp_path):
    pillar = {"type": "circle", "diameter": 300, "material": "glass"}
    layer = {"thickness": 100, "sidewall": 45, "shapes": [pillar]}
    study = {"name": "cones", "unit": "nm", "materials": {"glass": {"n": 1.5}}}
    study["parameters"] = {"tilt": {"values": [20]}}
    study["cell"] = {"lattice": "hexagonal", "period": 400, "layers": [layer]}
    study["light"] = {"from": "below", "wavelengths": [900, 950], "angle": "tilt"}
    simulate(study, tmp_path / "cones", grid=True, solver="rcwa", accuracy="draft")
    with serving(tmp_path) as url:
        page.goto(url)
        expect(page.locator("#structure")).to_contain_text("hexagonal lattice of pitch 400 nm")
        expect(page.locator("#structure")).to_contain_text("lit from below at 20°")
        paths = page.locator("#structure g:not(.above) > g > path").all()
        foot, top = (
            path.evaluate("path => path.getTotalLength()") for path in paths[:: len(paths) - 1]
        )
        # The outlines' lengths go as the radius, in the middles of the first and last of 12 slices.
        assert top / foot == pytest.approx((50 + 100 / 24) / (150 - 100 / 24), rel=0.01)


def test_select_download_and_search_behind_a_token(page, root, frame):
    with serving(root, TOKEN) as url:
        page.goto(f"{url}/?token={TOKEN}")
        expect(page.locator("#details")).to_contain_text(frame.id[0])
        x, y = centre(page.locator("#space"))
        page.mouse.move(x - 90, y - 70)
        page.mouse.down()
        page.mouse.move(x + 70, y + 50, steps=4)
        page.mouse.up()
        expect(page.locator("#count")).to_contain_text("selected")
        with page.expect_download() as download:
            page.click("text=CSV")
        boxed = frame.id[traces(page, "space")[0]["selectedpoints"]]
        assert 5 < len(boxed) < 100
        assert list(pd.read_csv(download.value.path(), dtype=str).id) == list(boxed)

        row = frame[frame.id.isin(boxed) & (frame.status == "ok")].iloc[3]
        for stem in ("t_xx", "t_yy"):
            degrees = np.degrees(np.arctan2(row[f"{stem}_im"][10], row[f"{stem}_re"][10]))
            page.fill(f"#by-phase [name={stem}]", str(degrees))
        page.click("#by-phase button")
        expect(page.locator("#nearest tbody tr").first).to_contain_text(row.id)
        expect(page.locator("#details")).to_contain_text(row.id)
        assert TOKEN not in page.url


def test_a_macrocell_shows_its_layout_and_field(page, address, root):
    diameters = open_dataset(root / "group" / "posts 9×9").points()[0].reshape(9, 9)

    page.goto(address)
    page.click("nav >> text=posts")

    np.testing.assert_allclose(traces(page, "field-size")[0]["z"], diameters / 220, rtol=1e-6)
    phase = np.angle(np.exp(1j * diameters / 50), deg=True)
    np.testing.assert_allclose(traces(page, "field-phase")[0]["z"], phase, atol=1e-3)
    assert page.locator("#structure .above path").first.get_attribute("d").count("M") == 81


def test_a_slider_moves_the_prediction_and_its_band(page, address, root):
    wanted = (
        load_model(root / "fin-model").predict({"length": [120], "width": [200]}).to_pylist()[0]
    )
    mean, std = np.array(wanted["transmittance_x"]), np.array(wanted["transmittance_x_std"])
    page.goto(f"{address}/#model=fin-model")
    line = page.locator("#spectrum .scatterlayer .js-line").last
    before = line.get_attribute("d")

    page.fill("[name=length]", "50")  # of 200 steps from 40 to 360

    expect(line).not_to_have_attribute("d", before)
    found = traces(page, "spectrum")
    np.testing.assert_allclose(found[1]["y"], mean, rtol=1e-6)
    edges = np.concatenate([mean + 1.645 * std, (mean - 1.645 * std)[::-1]]).clip(0, 1)
    np.testing.assert_allclose(found[0]["y"], edges, rtol=1e-6)


def test_a_macrocells_model_is_moved_site_by_site(page, tmp_path):
    write(tmp_path / "data", posts(), 1, 12, post_outputs)
    examples = load_examples([open_dataset(tmp_path / "data")])
    model = train_on(examples, Folder.at(tmp_path / "model"), RECIPE, 0, in_process)
    point = np.full(81, 160.0).clip(*model.bounds)
    point[2 * 9 + 5] = model.bounds[1, 2 * 9 + 5]
    with serving(tmp_path) as url:
        page.goto(f"{url}/#model=model")
        image = page.locator("#field-size image")
        before = image.get_attribute("href")

        page.get_by_label("Site").select_option("x 5, y 2")
        page.fill("[name=diameter]", "200")

        expect(image).not_to_have_attribute("href", before)
        row = model.predict(point[None]).to_pylist()[0]
        wanted = np.hypot(row["field_xx_re"], row["field_xx_im"]).reshape(9, 9)
        np.testing.assert_allclose(traces(page, "field-size")[0]["z"], wanted, rtol=1e-6)


def test_a_running_campaign_is_followed(page, tmp_path, monkeypatch):
    """A real campaign runs in this thread, and waits at two moments for the page to catch up."""
    folder, seen = Folder.at(tmp_path / "run"), []
    write_json = Folder.write_json

    def write_then_look(place, name, content):
        write_json(place, name, content)
        if (place, name, seen) == (folder / "dataset", PROGRESS, []) and content["written"] == 3:
            page.goto(f"{url}/#campaign=run")
            expect(page.locator("#status")).to_contain_text("Simulating: 3 of 8")
            expect(page.locator("header")).to_contain_text("simulating")
            seen.append("simulating")

    def look_then_train(*task):
        if Record.load(folder).finished:
            expect(page.locator("#status")).to_contain_text("Training points: 16 stored")
            expect(page.locator("header")).to_contain_text("training")
            seen.append("training")
        return in_process(*task)

    monkeypatch.setattr("metafarm.run.generate.PROGRESS_SECONDS", 0)
    monkeypatch.setattr(Folder, "write_json", write_then_look)
    monkeypatch.setattr(running, "in_process", look_then_train)
    with serving(tmp_path) as url:
        options = {"budget": 16, "rounds": 2, "recipe": RECIPE, "effort": 0.2, "workers": 1}
        rounds = campaign(film_study(), folder, **options).finished

        assert seen == ["simulating", "training"]
        expect(page.locator("#learning .point")).to_have_count(4)
        curve = traces(page, "learning")[0]
        assert curve["x"] == [8, 16]
        assert curve["y"] == [entry["test"]["transmittance_x"]["mse"] for entry in rounds]
        expect(page.locator("header")).to_contain_text("idle")


def test_a_studys_words_stay_text(page, address):
    page.goto(address)
    page.click("nav >> text=markup <b>")

    expect(page.locator("header")).to_contain_text(f"About {MARKUP}")
    expect(page.locator("#structure")).to_contain_text(MARKUP)
    assert page.locator("img, nav b, h1 b").count() == 0
    assert page.title() == "markup <b> · metafarm"


def test_the_api_reference_works_offline(page, address):
    page.goto(f"{address}/docs")

    expect(page.locator(".opblock-summary-path").nth(1)).to_contain_text("rows")
