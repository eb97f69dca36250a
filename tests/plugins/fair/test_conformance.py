import pytest

from monte_core.testing import RivalSuite
from monte_plugin_fair import monte_rivals


class TestFairRivals(RivalSuite):
    @pytest.fixture(autouse=True, params=[plugin.name for plugin in monte_rivals()])
    def _each(self, request):
        self.name = request.param
