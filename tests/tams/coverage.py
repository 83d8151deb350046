"""A pytest plugin that records the TAMS operations that tests really call, and fails a run that misses one.

Calls travel in each test's report, so those of xdist's workers all reach the main process. The verdict comes
after the last test, as a second report of the test that asked for it.
"""

import pytest

called = set()
"""The operations from which the running test has had a 2xx."""


@pytest.fixture
def expect_calls(request):
    """Takes the operations that the tests in this folder must call between them. A partial run is excused."""

    def expect(operations):
        if request.config.pluginmanager.get_plugin("tams-calls").selected_all(request.session, request.path):
            request.node.user_properties.append(("expected_calls", sorted(operations)))

    return expect


def pytest_configure(config):
    config.pluginmanager.register(_Recorder(), "tams-calls")


class _Recorder:
    def __init__(self):
        self._deselected = set()
        self._reports = []

    def pytest_deselected(self, items):
        self._deselected |= {item.path.parent for item in items}

    def selected_all(self, session, path):
        files = {item.path for item in session.items}
        by_name = any("::" in argument for argument in session.config.args) or session.config.getoption("lf")
        return files >= set(path.parent.glob("test_*.py")) and not (
            by_name or path.parent in self._deselected
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        called.clear()
        try:
            return (yield)
        finally:
            item.user_properties.append(("calls", sorted(called)))

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session):
        result = yield
        if not hasattr(session.config, "workerinput"):
            for report in list(self._reports):
                if missed := self._missed(report):
                    problem = f"No test had a 2xx from: {', '.join(missed)}"
                    failure = pytest.TestReport(report.nodeid, report.location, {}, "failed", problem, "call")
                    session.config.hook.pytest_runtest_logreport(report=failure)
        return result

    def _missed(self, asking):
        expected = dict(asking.user_properties).get("expected_calls")
        if not expected:
            return []
        folder = asking.fspath.rpartition("/")[0]
        reports = [report for report in self._reports if report.fspath.rpartition("/")[0] == folder]
        # A test that failed or was skipped has its own report, and may be the one that makes the call.
        if not all(report.passed for report in reports):
            return []
        calls = {name for report in reports for name in dict(report.user_properties)["calls"]}
        return [name for name in expected if name not in calls]
