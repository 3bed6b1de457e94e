"""For each modelling tool that is always listed, arguments that succeed on the sandbox company."""

DEV = {"environment": "DEV"}
_SALES = DEV | {"space": "SALES"}
_MODEL = _SALES | {"technical_name": "4AM_SALES"}

MODELLING_CALLS = {
    "list_environments": {},
    "list_spaces": DEV,
    "list_objects": _SALES | {"object_type": "views"},
    "search_objects": DEV | {"query": "order"},
    "list_task_runs": _SALES | {"technical_name": "TF_ORDER_LINE"},
    "get_task_run": DEV | {"space": "INBOUND", "log_id": 100001},
    "explain_failures": _SALES,
    "check_health": DEV,
    "describe_space": _SALES,
    "explain_column": _MODEL | {"column": "NET_AMOUNT"},
    "get_impact": DEV | {"target": "VBAP"},
    "find_columns": DEV | {"query": "amount"},
    "list_changes": _SALES | {"since": "7d"},
    "plan_transport": _MODEL | {"target_environment": "PRD"},
    "audit_space": _SALES,
    "compare_environments": _MODEL | {"target_environment": "PRD"},
    **dict.fromkeys(
        ["get_object", "get_dependencies", "trace_column", "describe_object", "get_freshness"], _MODEL
    ),
}
