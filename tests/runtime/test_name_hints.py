import pytest

from sap_backend.domain.errors import InvalidArgument
from sap_backend.projects.tables import find_by_name


@pytest.mark.parametrize("name", ["NETAMOUNT", "NetAmount", "netamount"])
def test_a_mistyped_column_is_offered_in_whatever_case_it_has(name):
    with pytest.raises(InvalidArgument, match=f"Did you mean {name}\\?"):
        find_by_name("NetAmuont", [name, "Region"], lambda column: (column, ""), "column")
