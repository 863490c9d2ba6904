import pytest

from spicegym.runs.folder import CONFIG, RunFolder


@pytest.fixture(scope="module", autouse=True)
def only_declared_files():
    """A file that is missing from a recipe's `WRITES` would overwrite a user's without a word."""

    def checked(write):
        def write_if_declared(folder, name, *arguments):
            assert name in (CONFIG, *folder.writes) or not folder.holds_run or "/" in name, name
            return write(folder, name, *arguments)

        return write_if_declared

    with pytest.MonkeyPatch.context() as patch:
        for method in ("append", "replacing"):
            patch.setattr(RunFolder, method, checked(getattr(RunFolder, method)))
        yield


@pytest.fixture(scope="module", autouse=True)
def reports_without_charts(request):
    """Drawing takes as long as a tiny run. test_tracking and the report's own tests keep it."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem != "test_tracking":
            patch.setattr("spicegym.benchmarks.report.page.draw_charts", lambda runs: [])
        yield


@pytest.fixture(scope="module", autouse=True)
def runs_without_the_unseen_split():
    """It would double each evaluation. tests/envs/test_unseen.py keeps it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spicegym.training.splits.has_unseen_split", lambda env: False)
        yield
