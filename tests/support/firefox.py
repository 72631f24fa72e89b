"""Debian's Firefox under Selenium. Playwright drives only its own build of Firefox, which no package has."""

import shutil
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.common.exceptions import (
    ElementClickInterceptedException,
    NoSuchElementException,
    StaleElementReferenceException,
    TimeoutException,
)
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

from tests.support.conda import conda_program

_SWITCHED_OFF = (
    "app.normandy.enabled",
    "browser.safebrowsing.downloads.enabled",
    "datareporting.healthreport.uploadEnabled",
    "datareporting.policy.dataSubmissionEnabled",
    "datareporting.usage.uploadEnabled",
    "network.captive-portal-service.enabled",
    "network.connectivity-service.enabled",
    "toolkit.telemetry.enabled",
    "toolkit.telemetry.unified",
)
_WHILE_DRAWING = (ElementClickInterceptedException, NoSuchElementException, StaleElementReferenceException)
_WATCH_FOR_FAULTS = """
window.faults = [];
addEventListener("error", ({ message }) => faults.push(message));
addEventListener("unhandledrejection", ({ reason }) => faults.push(String(reason)));
addEventListener("securitypolicyviolation", ({ violatedDirective }) => faults.push(violatedDirective));
"""


@contextmanager
def firefox():
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "run this through test_firefox.py, with no network"
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.add_argument("-headless")
    for preference in _SWITCHED_OFF:
        options.set_preference(preference, False)
    with webdriver.Firefox(options, webdriver.FirefoxService(conda_program("geckodriver"))) as driver:
        driver.set_window_size(1280, 900)
        yield driver


class Page:
    """The page of `avfs ui`. Each step waits for its element, and tries again if that is redrawn meanwhile."""

    def __init__(self, driver, server):
        self.driver, self._origin = driver, server.origin
        driver.get(server.url)
        self._loaded()

    def show(self, view):
        self.check_for_faults()
        self.driver.get("about:blank")
        self.driver.get(f"{self._origin}/#/{view}")
        self._loaded()

    def check_for_faults(self):
        assert self.driver.execute_script("return window.faults") == []

    def expect(self, selector, texts):
        """Wait until the elements that match have these texts."""
        script = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent.trim())"
        self.until(lambda: self.driver.execute_script(script, selector) == texts)

    def click(self, selector, text=""):
        def clicked():
            found = self.driver.find_elements(By.CSS_SELECTOR, selector)
            element = next((it for it in found if text in it.text and it.is_enabled()), None)
            return element and not element.click()

        self.until(clicked)

    def type(self, selector, text):
        self.until(lambda: not self.find(selector).send_keys(text))

    def choose(self, selector, value):
        self.until(lambda: not Select(self.find(selector)).select_by_value(value))

    def press(self, key):
        webdriver.ActionChains(self.driver).send_keys(key).perform()

    def confirm(self):
        self.click("dialog button.primary")
        self.expect("dialog", [])

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def until(self, condition):
        try:
            WebDriverWait(self.driver, 30, 0.05, _WHILE_DRAWING).until(lambda _: condition())
        except TimeoutException:
            raise AssertionError(f"waited in vain, on a page that says:\n{self.find('body').text}") from None

    def _loaded(self):
        self.driver.execute_script(_WATCH_FOR_FAULTS)
        self.until(lambda: self.find("#view[aria-busy=false]"))
