"""Under CI=true, a test that would skip or is expected to fail is a failure: CI must install what the tests need."""

import os

import pytest

IN_CI = os.environ.get("CI") == "true"  # Read now, since tests change it.


def forbid_skip(report):
    if IN_CI and report.skipped:
        reason = vars(report).pop("wasxfail", None)
        report.outcome = "failed"
        report.longrepr = f"No test may skip in CI. {report.longrepr[2] if reason is None else reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))
