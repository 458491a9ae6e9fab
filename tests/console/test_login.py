from playwright.sync_api import expect

from console.browser import button
from harness.server import Gateway


def test_a_wrong_password_is_refused_and_logging_out_leaves_nothing(open_console):
    console = open_console()
    console.try_login("tester", "guess")
    expect(console.page.get_by_role("alert")).to_contain_text("password")
    console.log_in("tester")
    console.run("SELECT 'private'")
    with console.page.expect_response(lambda response: response.request.method == "DELETE") as closing:
        button(console.page, "Log out").click()
    assert closing.value.ok
    console.log_in("tester")
    console.editor.press("ControlOrMeta+z")
    expect(console.page.get_by_role("main")).not_to_contain_text("private")


def test_a_login_that_ends_keeps_the_editors_text(open_console, add_user, manage_user):
    console = open_console(add_user("leaver"))
    expect(console.page.get_by_text("No tables")).to_be_visible()
    manage_user("remove", "leaver")
    console.start("SELECT 'unsaved'")
    console.log_in("tester")
    expect(console.editor).to_have_text("SELECT 'unsaved'")
    console.page.reload()
    expect(console.editor).to_have_text("SELECT 'unsaved'")


def test_without_passwords_a_name_is_enough_and_a_lost_gateway_is_reported(open_console, tmp_path):
    with Gateway(tmp_path / "home", "job.engine.enabled=false") as gateway:
        console = open_console(port=gateway.http_port)
        console.page.get_by_label("User name").fill("Zoë")
        expect(console.page.get_by_label("Password")).to_have_count(0)
        console.page.keyboard.press("Enter")
        console.run("SELECT current_user()")
        console.expect_cells("Zoë")
    console.visit("Jobs")
    expect(console.page.get_by_role("alert")).to_contain_text("cannot be reached")
