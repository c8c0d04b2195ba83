"""Helpers that read a report page in a browser."""

import io

import pandas as pd


def drawn(page):
    """Wait until the explorer of a page or frame is no longer busy, and return the page."""
    page.locator("body:not(:has(#explorer)), #explorer[aria-busy=false]").wait_for()
    return page


def marks(page, selector, children="*"):
    """Return the data that is bound to each mark of a chart."""
    return (
        drawn(page)
        .locator(f"{selector} > {children}")
        .evaluate_all("all => all.map(x => x.__data__.datum)")
    )


def saved(page, label):
    """Click a button that saves a file, and return the file's name and bytes."""
    page.wait_for_timeout(120)  # Chromium drops downloads beyond ten a second.
    with page.expect_download() as download:
        drawn(page).get_by_label(label, exact=True).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def saved_table(page, title):
    _, content = saved(page, f"Save {title} as CSV")
    return pd.read_csv(io.BytesIO(content), keep_default_na=False, na_values=[""])


def plain(text):
    """Remove the Unicode marks that isolate the direction of users' text."""
    return text.translate({0x2068: None, 0x2069: None})
