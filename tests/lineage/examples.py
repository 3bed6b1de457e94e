"""One invented definition of each type that is not a plain view, in the shapes of real exports."""

from tests.lineage.making import association, entity, ref, select


def process(component, **config):
    return {"component": component, "metadata": {"config": config}}


def flow(section, processes, *wires, **members):
    connections = [
        {"src": {"process": source, "port": "outTable"}, "tgt": {"process": target, "port": port}}
        for source, target, port in wires
    ]
    return {section: {"X": {"contents": {"processes": processes, "connections": connections}, **members}}}


def table_process(role, name, connection="$DWC", **config):
    return process(
        f"com.sap.database.table.{role}",
        hanaConnection={"connectionID": connection},
        qualifiedName=name,
        dwcEntity=name,
        **config,
    )


def expressions(**by_target):
    return [{"target": target, "expression": text} for target, text in by_target.items()]


def copies(**by_target):
    return [{"target": target, "source": source} for target, source in by_target.items()]


def data_flow():
    sides = [
        {"source": "left", "attributeMappings": copies(ID="ID", NET="NET")},
        {"source": "right", "attributeMappings": copies(RATE="RATE")},
    ]
    processes = {
        "load": table_process(
            "producer", "TOTALS", attributeMappings=expressions(ID='"ID"', GROSS='"GROSS"')
        ),
        "calculate": process(
            "com.sap.dataflow.projection",
            attributeMappings=expressions(ID='"ID"', GROSS='ROUND("NET" * "RATE", 2)'),
            filter='"NET" > 0',
        ),
        "match": process(
            "com.sap.dataflow.join",
            tableMappings=sides,
            joinDefinitions=[{"condition": '"left"."TAX" = "right"."CODE"'}],
        ),
        "orders": table_process("consumer", "ORDERS"),
        "taxes": table_process("consumer", '"FIN"."TAXES"', connection="ERP"),
    }
    wires = [("orders", "match", "left"), ("taxes", "match", "right")]
    return flow("dataflows", processes, *wires, ("match", "calculate", "in"), ("calculate", "load", "in"))


def piped_flow(middle):
    processes = {
        "read": table_process("consumer", "ORDERS"),
        "middle": middle,
        "load": table_process("producer", "TOTALS", attributeMappings=expressions(ID='"ID"', N='"N"')),
    }
    return flow("dataflows", processes, ("read", "middle", "in"), ("middle", "load", "in"))


def transformation_flow():
    doubled = {"xpr": [ref("NET"), "*", {"val": 2}], "as": "TWICE"}
    view = entity("TWICE", query=select("ORDERS", doubled, where=[ref("OPEN"), "=", {"val": True}]))
    processes = {
        "view": process(
            "com.sap.dwc.viewtransform", name="X$TRF_TV_view", definition=view["definitions"]["X"]
        ),
        "load": process("com.sap.dwc.target", name="TOTALS", attributeMappings=copies(AMOUNT="TWICE")),
    }
    return flow("transformationflows", processes, ("view", "load", "inTable"))


def replication_flow():
    def side(name, columns):
        return {"name": name, "definition": {"columns": [{"name": column} for column in columns.split()]}}

    transform = {
        "attributeMappings": expressions(TITLE='"NAME"', NOTE='"Skip Mapping"'),
        "filters": [{"name": "LAND"}],
    }
    tasks = [
        {"sourceObject": side("ORDERS", "ID /1DH/OP"), "targetObject": side("ORDERS", "ID Change_Type")},
        {
            "sourceObject": side("KNA1", "ID NAME NOTE LAND"),
            "targetObject": side("BUYERS", "ID TITLE NOTE"),
            "transform": transform,
        },
    ]
    contents = {
        "sourceSystem": [{"connectionId": "ERP", "container": "/CDS"}],
        "targetSystem": [{"connectionId": "$DWC", "container": ""}],
        "replicationTasks": tasks,
    }
    return {"replicationflows": {"X": {"contents": contents}}}


def task_chain(*tasks):
    nodes = [
        {"id": at, "type": "TASK", "taskIdentifier": {"applicationId": application, "objectId": name}}
        for at, (application, name) in enumerate(tasks, 1)
    ]
    return {"taskchains": {"X": {"nodes": [{"id": 0, "type": "START"}, *nodes]}}}


def analytic_model():
    buyer = "_Buyer∞0"
    is_eu = [ref("$projection", "REGION"), "=", {"val": "EU"}]
    query = select(
        ref("FACT", alias="F"),
        {"xpr": [ref("$projection", "EU_NET"), "/", ref("$projection", "NET")], "as": "SHARE"},
        {"xpr": ["case", "when", *is_eu, "then", ref("$projection", "NET"), "end"], "as": "EU_NET"},
        ref("F", "AMOUNT", alias="NET"),
        ref("F", "BUYER_ID", alias="BUYER"),
        ref(buyer, "AREA", alias="REGION"),
        ref(buyer),
        mixin={buyer: association(buyer, "BUYERS", "BUYER", "ID", ["$projection"])},
    )
    model = entity(
        "SHARE EU_NET NET BUYER REGION",
        {"@DataWarehouse.editorType": {"#": "DWCQueryModelEditor"}},
        elements={buyer: association(buyer, "BUYERS", "BUYER", "ID")},
        query=query,
    )
    context = {"sourceKey": "0", "sourceType": "AnalyticModelSourceType.Fact", "associationSteps": ["_Buyer"]}
    layer = {
        "sourceModel": {
            "factSources": {"0": {"dataEntity": {"key": "FACT"}}},
            "dimensionSources": {"0": {"dataEntity": {"key": "BUYERS"}, "associationContexts": [context]}},
        },
        "attributes": {
            "BUYER": {"attributeMapping": {"0": {"key": "BUYER_ID"}}},
            "REGION": {"attributeType": "Type.DimensionSourceAttribute", "sourceKey": "0", "key": "AREA"},
        },
        "measures": {
            "NET": {"sourceKey": "0", "key": "AMOUNT"},
            "EU_NET": {
                "measureType": "Type.RestrictedMeasure",
                "key": "NET",
                "formula": "[0] = [1]",
                "elements": {
                    "0": {"key": "REGION"},
                    "1": {"operandType": "Type.ConstantValue", "value": "EU"},
                },
            },
            "SHARE": {"formula": "[0] / [1]", "elements": {"0": {"key": "EU_NET"}, "1": {"key": "NET"}}},
        },
        "variables": {
            "DAY": {"lookupEntity": "CALENDAR", "resultElement": "TODAY"},
            "WHO": {"referenceAttribute": "BUYER", "defaultValue": ["1", "2"]},
        },
    }
    return model | {"businessLayerDefinitions": {"X": layer}}


def intelligent_lookup():
    exact = {"matchColumns": [{"inputColumn": {"name": "TEXT"}, "lookupColumn": {"name": "NAME"}}]}
    fuzzy = {"searchColumns": {"inputColumns": [{"name": "TEXT"}], "lookupColumns": [{"name": "ALIAS"}]}}
    artifacts = {
        "inputEntity": "INCOMING",
        "lookupEntity": "PRODUCTS",
        "returnColumns": ["NAME"],
        "rules": {
            "one": {"ruleConfig": {"matchDefinitions": exact, "filters": {"lookup": {"expr": "ACTIVE = 1"}}}},
            "two": {"ruleConfig": {"matchDefinitions": fuzzy}},
        },
    }
    lookup = entity("TEXT NAME", {"@DataWarehouse.intelligentDataTransform": True})
    return lookup | {"intelligentLookups": {"X": {"artifacts": artifacts}}}


def delta_table():
    delta = {"type": {"#": "ACTIVE"}, "deltaFromEntities": ["X_Changes"]}
    query = select("X_Changes", "ID", where=[ref("Mode"), "not", "in", {"list": [{"val": "D"}]}])
    return entity("ID", {"@DataWarehouse.delta": delta}, query=query)


def remote_table(locator='"SALES"."VBAK"'):
    return entity("ID", {"@DataWarehouse.remote.connection": "ERP", "@DataWarehouse.remote.entity": locator})


def access_control():
    rule = {"sourceEntity": "RIGHTS", "principalElement": {"=": "USER"}, "restrictionElements": ["AREA"]}
    return entity("AREA", {"@DataWarehouse.dataAccessControl.definition": rule})


def protected_view():
    usage = [{"target": "BY_AREA", "on": [ref("REGION"), "=", ref("BY_AREA", "AREA")]}]
    query = select("T", ref("LAND", alias="REGION"))
    return entity("REGION", {"@DataWarehouse.dataAccessControl.usage": usage}, query=query)
