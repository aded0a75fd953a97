import pytest

pytest.register_assert_rewrite("oracle", "cuda_operators")
