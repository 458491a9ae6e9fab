from playwright.sync_api import expect

from console.browser import ENDLESS, button, rows


def test_an_administrator_stops_and_kills_engines(gateway, console, open_console, add_user):
    gateway.run("SELECT 1", user=add_user("idler"))
    other = open_console(add_user("worker"))
    other.run("SELECT 1")
    console.visit("Deployment")
    expect(rows(console.region("Gateways"), gateway.address)).to_contain_text("serving")
    for owner, action in (("idler", "Stop"), ("worker", "Kill")):
        engine = rows(console.region("Engines"), owner)
        console.confirm(engine, action)
        expect(engine).to_have_count(0)
        assert owner not in str(gateway.listed("engine"))

    other.run("SELECT 2")
    other.expect_cells("2")
    expect(other.page.get_by_text("Your session had ended")).to_be_visible()


def test_a_statement_that_is_killed_is_not_run_again(console, open_console, add_user):
    other = open_console(add_user("hog"))
    console.visit("Deployment")
    # The statements that load the user's schema can be listed too.
    for listing, text in (("Running statements", ENDLESS), ("Sessions", "hog")):
        other.start(ENDLESS)
        expect(rows(console.region("Running statements"), ENDLESS)).to_be_visible()
        console.confirm(rows(console.region(listing), text), "Kill")
        expect(other.results.get_by_role("alert")).to_be_visible()
        expect(rows(console.region("Running statements"))).to_have_count(0)


def test_a_statement_that_is_sending_rows_can_be_killed(console, open_console, add_user):
    other = open_console(add_user("hoarder"))
    other.start_endless_download()
    console.visit("Deployment")
    statement = rows(console.region("Running statements"), "hoarder")
    console.confirm(statement, "Kill")
    expect(other.page.get_by_text("The answer broke off")).to_be_visible()
    expect(statement).to_have_count(0)


def test_others_see_only_their_own(gateway, open_console, add_user):
    gateway.run(
        "CREATE DATABASE hidden",
        "CREATE TABLE hidden.facts AS SELECT 1 AS n",
        "CREATE CUBE hidden.totals FROM hidden.facts DIMENSIONS (n)",
        "BUILD CUBE hidden.totals",
    )
    console = open_console(add_user("guest"))
    expect(console.page.get_by_label("Schema", exact=True)).to_contain_text("No tables")
    expect(console.page.get_by_role("main")).not_to_contain_text("hidden")
    for section, empty in (("Cubes", "No cubes yet"), ("Jobs", "No jobs yet"), ("History", "No queries yet")):
        console.visit(section)
        expect(console.page.get_by_text(empty)).to_be_visible()
    console.visit("Editor")
    console.run("SELECT 1")
    console.visit("Deployment")
    expect(console.page.get_by_role("heading", level=2)).to_have_text(["Engines", "Sessions"])
    expect(rows(console.region("Engines"))).to_contain_text(["guest"])
    expect(console.page.get_by_role("main")).not_to_contain_text("tester")
    session = rows(console.region("Sessions"), "console")
    button(session, "Kill").click()
    button(console.dialog, "Go back").click()
    console.confirm(session, "Kill")
    expect(session).to_have_count(0)
