import json

import pytest

from spicegym.arguments import is_shallow


@pytest.mark.parametrize("inside", ["", "1"])
def test_the_limit_counts_lists_and_tables_and_not_what_they_hold(inside):
    nested = [json.loads("[" * depth + inside + "]" * depth) for depth in (20, 21)]
    assert [is_shallow(value, 20) for value in nested] == [True, False]
