"""Whole answers as the shell prints them."""

import contextlib
import io

import pytest
from click.testing import CliRunner

from datasphere_api.tools import TOOLS
from mcp_frontend.cli import main
from mcp_frontend.shell.printing import print_reply
from sap_backend.sandbox import builders as b


@pytest.fixture
def printed(rig):
    async def printed(tool, **arguments):
        reply = await rig.reply(tool, **arguments)
        with contextlib.redirect_stdout(io.StringIO()) as out:
            print_reply(reply, tool)
        return [line.strip() for line in out.getvalue().splitlines()]

    return printed


async def test_a_space_and_the_map(printed):
    lines = await printed("describe_space", space="BSG_BI")
    assert lines[0].startswith("3 objects, ")
    assert {"Models", "rests on: BSG_BI:T_TEST", "0: 1 object  T_TEST"} <= set(lines)
    assert {"uses objects of: INBOUND 6", "S4_ERP  INBOUND"} <= set(await printed("describe_space"))


async def test_a_figure(printed):
    lines = await printed("explain_column", space="SALES", technical_name="2VR_ORDER_LINE", column="MARGIN")
    assert "MARGIN = NET_AMOUNT * 0.98 - COST_AMOUNT  SALES:2VR_ORDER_LINE" in lines
    assert "external/INBOUND/S4_ERP/SLT.001.VBAP: NETWR, WAVWR" in lines
    assert "filter: STATUS <> 'X'  SALES:TF_ORDER_LINE" in lines


async def test_an_impact_says_how_much_of_it_is_shown(printed):
    lines = await printed("get_impact", target="VBAP-NETWR", limit=1)
    assert {"Hits 15 objects, 5 exposed.", "Exposed (1 of 5)", "columns: NET_AMOUNT, MARGIN"} <= set(lines)


async def test_columns_and_their_protection(printed):
    lines = await printed("find_columns", query="customer_name")
    assert "unprotected: SALES:3VR_CUSTOMER_MARGIN  CUSTOMER_NAME" in lines


async def test_a_cut_graph_ends_with_its_totals(printed):
    lines = await printed("get_dependencies", space="BSG_BI", technical_name="AM_TEST", limit=1)
    assert lines[-3:-1] == ["In all: local-tables 1, views 1", "In all: BSG_BI 2"]


async def test_labels_do_not_act_on_the_terminal(rig, printed):
    rig.tenant.content.put("LOUD", b.table("T", {"ZEBRA": b.string(label="\x1b[2J[bold]:smile:")}))
    lines = await printed("find_columns", query="zebra", refresh=True)
    assert "LOUD:T.ZEBRA  \\x1b[2J[bold]:smile:" in lines


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_has_a_help_with_all_its_arguments(tool):
    result = CliRunner().invoke(main, ["call", tool, "--help"])
    assert (result.exit_code, "--json" in result.output) == (0, True)
    assert all(f"\n  {name}= " in result.output for name in TOOLS[tool]["inputSchema"]["properties"])


def test_help_without_a_tool_or_for_a_mistyped_one():
    assert "Call one tool" in CliRunner().invoke(main, ["call", "--help"]).output
    assert "Did you mean get_impact" in CliRunner().invoke(main, ["call", "get_impcat", "--help"]).output


async def test_a_trace_starts_at_its_column_and_says_what_a_filter_bears_on(rig, printed):
    text = "SELECT A, B FROM T LEFT JOIN (SELECT * FROM U WHERE R = '') u ON T.K = u.K"
    tables = b.table("T", ["K", "A"]), b.table("U", ["K", "B", "R"])
    rig.tenant.content.put_all("SIDES", *tables, b.sql_text_view("V", text, ["A", "B"]))
    lines = await printed("trace_column", space="SIDES", technical_name="V", column="B", refresh=True)
    rig.tenant.content.remove_space("SIDES")
    assert lines[0] == "SIDES:V.B"
    assert lines[lines.index("SIDES:V (for B)") + 1].endswith("U.R  filter (left join, right side), R = ''")
