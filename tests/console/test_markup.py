"""Each name has an element that would show if it were parsed, and what would break a URL or a statement."""

from playwright.sync_api import expect

from console.browser import button, rows
from harness.server import quote

DATABASE, TABLE, COLUMN, CUBE, VALUE = (
    f"<img src=x onerror=alert(1)>{kind}`'\"/#?%&amp;"
    for kind in ("database", "table", "column", "cube", "value")
)
USER = "<img src=x onerror=alert(1)>user`'\"/#%&amp;"


def name(text):
    return "`" + text.replace("`", "``") + "`"


def test_markup_stays_text_on_every_page(open_console, add_user):
    console = open_console(add_user(USER))
    page = console.page

    def expect_texts(within, *texts):
        for text in texts:
            expect(within).to_contain_text(text)
        expect(page.locator("img")).to_have_count(0)

    console.run(
        f"CREATE DATABASE {name(DATABASE)}; USE {name(DATABASE)};"
        f"CREATE TABLE {name(TABLE)} AS SELECT {quote(VALUE)} AS {name(COLUMN)}"
    )
    button(page, TABLE).click()
    expect_texts(page.get_by_label("Schema", exact=True), DATABASE, TABLE, COLUMN)
    button(page, f"Preview {TABLE}").click()
    expect_texts(console.results.get_by_role("table"), COLUMN, VALUE)
    console.write("SELECT * FROM img")
    page.keyboard.press("Control+Space")
    expect_texts(page.get_by_role("listbox"), TABLE)
    console.run(f"SELECT CAST({quote(VALUE)} AS INT)")
    expect_texts(console.results.get_by_role("alert"), "<img")

    query = f"SELECT {name(COLUMN)}, COUNT(*) FROM {name(TABLE)} GROUP BY 1"
    console.run(query)
    console.badge.click()
    expect_texts(console.dialog, name(COLUMN))
    page.keyboard.press("Escape")
    console.visit("Cubes")
    expect_texts(console.region("Recommendations"), name(COLUMN))

    console.visit("Cubes", "New cube")
    page.get_by_label("Cube name").fill(CUBE)
    console.choose({"Fact table": TABLE})
    page.get_by_role("checkbox", name=COLUMN).check()
    expect_texts(console.region("Statement"), name(CUBE))
    button(page, "Create cube").click()
    expect_texts(console.region("Joins"), TABLE, COLUMN)
    expect_texts(console.region("Cuboids"), COLUMN)
    console.confirm(page, "Build")
    expect(console.status).to_have_text("finished")
    expect_texts(page.get_by_role("log"), "<img")

    console.visit("Editor")
    console.run(query)
    button(console.results, "Chart").click()
    expect_texts(console.badge, CUBE, COLUMN)
    for section, texts in (
        ("Cubes", (DATABASE, CUBE, TABLE, USER)),
        ("Jobs", (DATABASE, CUBE, USER)),
        ("History", (USER, name(TABLE))),
    ):
        console.visit(section)
        expect(page.get_by_role("heading", level=1)).to_have_text(section)
        expect_texts(rows(page).first, *texts)
    console.visit("Deployment")
    expect_texts(console.region("Engines"), USER)
    expect_texts(console.region("Sessions"), USER, DATABASE)
