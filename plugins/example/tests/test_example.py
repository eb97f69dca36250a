import pytest

from monte_core.testing import GraderSuite, StorageSuite


class TestKeywords(GraderSuite):
    name = "keywords"

    @pytest.fixture
    def cases(self):
        row = {"prompt": "What do I need to get a refund?", "answer": "receipt, card"}
        return [(row, "Bring the Receipt and your card.", 1), (row, "A receipt.", 0.5), (row, "Cardboard.", 0)]


class TestSqlite(StorageSuite):
    large = 5 * 2**20

    @pytest.fixture
    def url(self, tmp_path):
        return f"sqlite://{tmp_path}/vault.db"
