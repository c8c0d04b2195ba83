"""The text that a result's page and its terminal open with."""


def answer_text(result):
    findings, cautions, details, _ = result._answer()
    return " ".join([*findings, *cautions, *details])
