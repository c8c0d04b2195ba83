"""Reading a report page in a browser."""

import io

import pandas as pd


def drawn(page):
    """The page or frame, once its explorer has caught up."""
    page.locator("body:not(:has(#explorer)), #explorer[aria-busy=false]").wait_for()
    return page


def marks(page, selector, those="*"):
    """The data of a chart's marks."""
    return (
        drawn(page)
        .locator(f"{selector} > {those}")
        .evaluate_all("all => all.map(x => x.__data__.datum)")
    )


def saved(page, label):
    """The name and the bytes of the file that a button saves."""
    page.wait_for_timeout(120)  # Chromium drops downloads beyond ten a second.
    with page.expect_download() as download:
        drawn(page).get_by_label(label, exact=True).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def saved_table(page, what):
    content = saved(page, f"Save {what} as CSV")[1]
    return pd.read_csv(io.BytesIO(content), keep_default_na=False, na_values=[""])


def plain(text):
    """Without the marks that isolate the direction of users' text."""
    return text.translate({0x2068: None, 0x2069: None})
