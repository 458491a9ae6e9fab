"""The console in Chromium, as a user handles it."""

from playwright.sync_api import Locator, Page, expect

PASSWORD = "sésame 芝麻"
ENDLESS = "SELECT MAX(value % 7) FROM generate_series(1, 9000000000000000000)"
ENDLESS_ROWS = "SELECT value FROM generate_series(1, 9000000000000000000)"
REPORT_VIOLATIONS = """addEventListener("securitypolicyviolation", (event) =>
    reportError(new Error(`${event.violatedDirective} refused ${event.blockedURI}`)))"""


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def rows(within: Page | Locator, text: str = "") -> Locator:
    return within.locator("tbody tr", has_text=text)


class Console:
    """`faults` gets each uncaught error, policy violation, native dialog and request to another origin."""

    def __init__(self, page: Page, port: int) -> None:
        self.page, self.origin, self.faults = page, f"http://127.0.0.1:{port}", []
        page.add_init_script(REPORT_VIOLATIONS)
        page.on("pageerror", lambda error: self.faults.append(error.stack or error.message))
        page.on("dialog", lambda dialog: (self.faults.append(dialog.message), dialog.dismiss()))
        page.on("request", self._check_origin)
        self.editor = page.get_by_role("textbox", name="SQL", exact=True)
        self.results, self.dialog = self.region("Results"), page.get_by_role("dialog")
        self.badge, self.status = self.results.locator(".route"), page.locator("h1 + .badge")
        page.goto(f"{self.origin}/ui")

    def _check_origin(self, request) -> None:
        if not request.url.removeprefix("blob:").startswith(f"{self.origin}/"):
            self.faults.append(request.url)

    def region(self, name: str) -> Locator:
        return self.page.get_by_role("region", name=name, exact=True)

    def figure(self, name: str) -> Locator:
        return self.page.locator(f"dt:text-is('{name}') + dd")

    def try_login(self, user: str, password: str) -> None:
        self.page.get_by_label("User name").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def log_in(self, user: str) -> None:
        self.try_login(user, PASSWORD)
        expect(self.page.locator("header .user")).to_have_text(user)

    def visit(self, section: str, *links: str) -> None:
        self.page.get_by_role("navigation").get_by_role("link", name=section).click()
        for link in links:
            self.page.get_by_role("link", name=link, exact=True).click()

    def choose(self, choices: dict[str, str]) -> None:
        for label, option in choices.items():
            self.page.get_by_label(label, exact=True).select_option(label=option)

    def write(self, script: str) -> None:
        self.editor.press("ControlOrMeta+a")
        self.page.keyboard.press("Delete")
        self.page.keyboard.insert_text(script)

    def start(self, script: str) -> None:
        self.write(script)
        self.page.keyboard.press("ControlOrMeta+Enter")

    def run(self, script: str) -> None:
        with self.page.expect_response("**/api/v1/sql"):
            self.start(script)
        expect(button(self.page, "Run")).to_be_enabled()

    def start_endless_download(self) -> None:
        """Returns once rows are arriving."""
        self.run(ENDLESS_ROWS)
        with self.page.expect_response("**/api/v1/sql"):
            button(self.results, "Download CSV").click()

    def expect_cells(self, *texts: str) -> None:
        expect(self.results.get_by_role("cell")).to_have_text(list(texts))

    def confirm(self, within: Page | Locator, action: str) -> None:
        button(within, action).first.click()
        button(self.dialog, action).click()
        expect(self.dialog).to_be_hidden()
