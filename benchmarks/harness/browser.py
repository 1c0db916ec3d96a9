"""A headless Chromium that asks no host but this one."""

import os
import shutil

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # or it looks up its maker's hosts at every start
    *["--no-sandbox"] * (os.geteuid() == 0),
]
INSTALLED = bool(shutil.which("chromium") and shutil.which("chromedriver"))


def chromium():
    """A Selenium driver, for a `with` block. Both programs are named, so Selenium downloads neither."""
    from selenium import webdriver

    if not INSTALLED:
        raise SystemExit("This needs chromium and chromedriver on the path.")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def resize(browser, width, height):
    """A window cannot be as narrow as a phone, but the page in it can."""
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)


def text(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)
