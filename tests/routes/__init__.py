import pytest

pytest.register_assert_rewrite("tests.routes.cases", "tests.routes.site")
