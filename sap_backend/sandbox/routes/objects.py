"""The routes behind `datasphere objects`."""

import random
from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sap_backend.sandbox.content import Space, StoredObject
from sap_backend.sandbox.documents import OBJECT_TYPES, Json, path_segment
from sap_backend.sandbox.routes.base import (
    CLI_ROOT,
    Refusal,
    TenantState,
    json_reply,
    timestamp,
    whole_number,
)
from sap_backend.sandbox.routes.discovery import OBJECT_CONTENT
from sap_backend.sandbox.routes.filters import COMPARISONS, is_quoted, parse_filter

_TYPE_BY_SEGMENT = {path_segment(object_type): object_type for object_type in OBJECT_TYPES}
_ENUM_FIELDS = {"type", "semanticUsage", "status"}
_FILTER_FIELDS = _ENUM_FIELDS | {
    "technicalName",
    "businessName",
    "createdOn",
    "changedOn",
    "deployedOn",
    "createdBy",
    "changedBy",
}


class ObjectRoutes:
    def __init__(self, state: TenantState) -> None:
        self._state = state
        self._chance = random.Random(0)
        collection = f"{CLI_ROOT}/spaces/{{space}}/{{segment}}"
        self.routes = [
            Route(collection, self._list),
            Route(collection, self._create, methods=["POST"]),
            Route(f"{collection}/{{name:path}}", self._read),
            Route(f"{collection}/{{name:path}}", self._update, methods=["PUT"]),
            Route(f"{collection}/{{name:path}}", self._delete, methods=["DELETE"]),
        ]

    async def _list(self, request: Request) -> Response:
        query, behaviour = request.query_params, self._state.behaviour
        listed = list(self._listed(*self._collection(request)))
        selected = (query.get("select") or "technicalName").split(",")
        if unknown := set(selected) - _FILTER_FIELDS - {"defaultFileName"}:
            raise Refusal(400, f"Cannot select {', '.join(sorted(unknown))}.")  # A guess.
        top = whole_number(query, "top", 25)
        if top > behaviour.page_cap and behaviour.refuse_top_over_cap:
            raise Refusal(400, f"top must be at most {behaviour.page_cap}.")
        if names := query.get("technicalNames"):
            wanted = set(names.split(","))
            listed = [entry for entry in listed if entry[0] in wanted]
        text = query.get("filter", "")
        if "technicalName" in text and behaviour.name_filter == "refused":
            raise Refusal(400, "Cannot filter by technicalName.")
        if text and not ("technicalName" in text and behaviour.name_filter == "ignored"):
            matches = parse_filter(text, _FILTER_FIELDS, {*COMPARISONS, "and", "or"}, _literal)
            listed = [entry for entry in listed if matches(self._fields(*entry))]
        if jitter := behaviour.order_jitter:
            places = {name: at + self._chance.uniform(0, jitter) for at, (name, _) in enumerate(listed)}
            listed.sort(key=lambda entry: places[entry[0]])
        skip = 0 if behaviour.ignore_skip else whole_number(query, "skip", 0)
        page = (self._fields(*entry) for entry in listed[skip : skip + min(top, behaviour.page_cap)])
        keep_nulls = behaviour.null_for_absent_fields
        return json_reply([{f: row[f] for f in selected if keep_nulls or row[f] is not None} for row in page])

    def _listed(self, space: Space, object_type: str) -> Iterator[tuple[str, StoredObject]]:
        """In order of creation, which is a guess: no order is documented."""
        behaviour = self._state.behaviour
        visible = space.objects
        if behaviour.list_shared_objects:
            used = (name for stored in space.objects.values() for name in stored.references)
            found = ((name, self._state.content.resolve(space.name, name)) for name in used)
            visible = visible | {name: target[1] for name, target in found if target}
        for name, stored in visible.items():
            if stored.object_type == object_type and (behaviour.list_delta_tables or not stored.delta_twin):
                yield name, stored

    def _fields(self, name: str, stored: StoredObject) -> Json:
        # The form of the times is a guess, taken from the task logs.
        return {
            "technicalName": name,
            "businessName": stored.label,
            "type": OBJECT_TYPES[stored.object_type],
            "semanticUsage": stored.semantic_usage,
            "status": stored.status,
            "createdOn": timestamp(stored.created_on),
            "changedOn": timestamp(stored.changed_on) if self._state.behaviour.list_changed_on else None,
            "deployedOn": timestamp(stored.deployed_on) if stored.deployed_on else None,
            "createdBy": "MODELLER",
            "changedBy": stored.changed_by,
            "defaultFileName": f"{name}.json",
        }

    async def _read(self, request: Request) -> Response:
        _, stored = self._object(request)
        accept, behaviour = request.headers.get("accept", ""), self._state.behaviour
        body = stored.body
        if f"{OBJECT_CONTENT}.run-time" in accept:
            if behaviour.deployed_version_status != 200:
                raise Refusal(behaviour.deployed_version_status, "The deployed version cannot be read.")
            body = stored.deployed_body or b"{}"
        elif f"{OBJECT_CONTENT}.design-time" not in accept:
            if behaviour.delta_tables_need_design_time and b'"@DataWarehouse.delta"' in body:
                raise Refusal(400, "Only the design-time version can be read.")  # The status is a guess.
            if behaviour.read_deployed_by_default:
                body = stored.deployed_body or body
        return Response(body, media_type="application/json")

    async def _create(self, request: Request) -> Response:
        space, object_type = self._collection(request)
        try:
            self._state.content.put(space.name, await request.json(), object_type=object_type)
        except ValueError as error:
            raise Refusal(400, "The definition is not valid.") from error
        return Response()

    async def _update(self, request: Request) -> Response:
        space, stored = self._object(request)
        document = await request.json()
        self._state.content.put(space.name, document, object_type=stored.object_type, name=stored.name)
        return Response()

    async def _delete(self, request: Request) -> Response:
        space, stored = self._object(request)
        self._state.content.remove(space.name, stored.name)
        return Response()

    def _collection(self, request: Request) -> tuple[Space, str]:
        object_type = _TYPE_BY_SEGMENT.get(request.path_params["segment"])
        if object_type is None or object_type in self._state.behaviour.missing_object_types:
            raise Refusal(404, "There is no such type of object.")
        return self._state.space(request.path_params["space"]), object_type

    def _object(self, request: Request) -> tuple[Space, StoredObject]:
        space, object_type = self._collection(request)
        stored = space.objects.get(request.path_params["name"])
        if stored is None or stored.object_type != object_type:
            raise Refusal(404, f"Object {request.path_params['name']} was not found.")
        return space, stored


def _literal(field: str, token: str) -> str:
    if is_quoted(token) == (field in _ENUM_FIELDS):
        raise Refusal(400, "Values of enums are written bare, and all others in quotes.")
    return token.strip("'")
