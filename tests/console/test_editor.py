import csv

from playwright.sync_api import expect

from console.browser import ENDLESS, button, rows


def test_a_script_runs_in_one_session_up_to_its_first_failure(console):
    console.run("""
        CREATE DATABASE scripts; USE scripts; -- it's; a comment
        SET hivevar:word = hello /* ; /* ; */ ; */;
        SELECT '${word};\\';' AS `a;`, 9007199254740993, NULL;
        SELECT missing; CREATE TABLE never (n INT)""")
    expect(console.results.get_by_role("alert")).to_contain_text("missing")
    statements = console.results.get_by_role("group", name="Statements").get_by_role("button")
    expect(statements).to_have_count(5)
    statements.nth(3).click()
    expect(console.results.get_by_role("cell").first).to_contain_text(";';")
    expect(console.results.get_by_role("cell").nth(1)).to_have_text("9007199254740993")
    expect(console.page.get_by_label("Database", exact=True)).to_have_value("scripts")

    console.write("SELECT missing;\nSELECT 42")
    console.page.keyboard.press("Shift+Home")
    button(console.page, "Run selection").click()
    console.expect_cells("42")


def test_the_schema_feeds_the_tree_and_completion(console):
    console.run("CREATE DATABASE zoo; USE zoo; CREATE TABLE animals AS SELECT 'yak' AS species")
    expect(button(console.results, "Download CSV")).to_have_count(0)
    button(console.page, "Preview animals").click()
    console.expect_cells("yak")
    console.write("SELECT * FROM animals WHERE spe")
    console.page.keyboard.press("Control+Space")
    console.page.get_by_role("option", name="species").click()
    expect(console.editor).to_have_text("SELECT * FROM animals WHERE species")


def test_a_long_result_is_cut_paged_sorted_and_charted(console):
    console.run("SELECT value % 20 AS kind, value FROM generate_series(1, 10001) ORDER BY value")
    expect(console.results).to_contain_text("These are the first 10,000 rows")
    button(console.results, "Next").click()
    expect(rows(console.results).first.locator("td").last).to_have_text("101")
    console.results.get_by_role("button", name="value").dblclick()
    expect(rows(console.results).first.locator("td").last).to_have_text("10000")
    button(console.results, "Chart").click()
    expect(console.results.get_by_role("img", name="Chart of the result")).to_be_visible()
    expect(console.results).to_contain_text("added up")


def test_cancel_ends_the_statement_in_the_engine(console):
    console.start(f"{ENDLESS}; SELECT 1")
    console.visit("Deployment")
    expect(rows(console.region("Running statements"), ENDLESS)).to_be_visible()
    console.visit("Editor")
    button(console.page, "Cancel").click()
    expect(console.results).to_have_text("Canceled")
    console.visit("History")
    expect(rows(console.page, ENDLESS).first).to_contain_text("canceled")


def test_cancel_and_escape_end_a_download(console):
    cancel = button(console.page, "Cancel")
    for stop in (cancel.click, lambda: console.page.keyboard.press("Escape")):
        console.start_endless_download()
        expect(cancel).to_be_enabled()
        stop()
        expect(button(console.results, "Download CSV")).to_have_attribute("aria-busy", "false")
        expect(cancel).to_be_disabled()
    expect(console.page.locator(".toasts .bad")).to_have_count(0)
    console.visit("Deployment")
    expect(console.region("Running statements")).to_contain_text("No running statements")


def test_running_closes_the_completions_so_that_escape_cancels(console):
    console.write(f"{ENDLESS} AS sel")
    console.page.keyboard.press("Control+Space")
    expect(console.page.get_by_role("listbox")).to_be_visible()
    console.page.keyboard.press("ControlOrMeta+Enter")
    console.page.keyboard.press("Escape")
    expect(console.results).to_have_text("Canceled")


def test_formulas_stay_text_in_the_download(console):
    console.run(
        "SELECT *, -1 AS n FROM (VALUES ('=1+1'), ('+A1'), ('-A1'), ('@SUM(A1)'), ('倉庫')) t (`=head`)"
    )
    with console.page.expect_download() as download:
        button(console.results, "Download CSV").click()
    text = download.value.path().read_text(encoding="utf-8")
    assert text.startswith("\ufeff")
    values = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "倉庫"]
    assert list(csv.reader(text[1:].splitlines())) == [["'=head", "n"], *([it, "-1"] for it in values)]


def test_keys_switch_pages_and_the_theme_is_kept(console):
    console.page.keyboard.press("Alt+Shift+Digit3")
    expect(console.page.get_by_role("heading", name="Jobs")).to_be_visible()
    button(console.page, "Switch between light and dark").press("Enter")
    console.page.reload()
    expect(console.page.locator("html")).to_have_css("color-scheme", "dark")
