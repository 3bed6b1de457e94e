"""The catalog of what is open to consumption."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sap_backend.sandbox.content import Space
from sap_backend.sandbox.documents import Json
from sap_backend.sandbox.routes.assets import Asset
from sap_backend.sandbox.routes.base import Refusal, TenantState, json_reply
from sap_backend.sandbox.routes.odata import CONSUMPTION_ROOT, origin_of, page, require_consumption_role

_IN_SPACE = re.compile(r"spaces\('(?P<space>[^']+)'\)(?P<assets>/assets(\('(?P<asset>[^']+)'\))?)?")


class CatalogRoutes:
    def __init__(self, state: TenantState) -> None:
        self._state = state
        self.routes = [Route(f"{CONSUMPTION_ROOT}/catalog/{{resource:path}}", self._get)]

    async def _get(self, request: Request) -> Response:
        behaviour, resource = self._state.behaviour, request.path_params["resource"]
        require_consumption_role(behaviour)
        if "$filter" in request.query_params:
            raise Refusal(400, "The filter could not be applied.")  # Documented, but reported to fail.
        spaces = self._state.permitted_spaces()
        if resource == "spaces":
            rows = [
                _space_entry(space)
                for space in spaces
                if behaviour.catalog_lists_empty_spaces or any(s.exposed for s in space.objects.values())
            ]
            if behaviour.catalog_spaces_as_bare_array:
                return json_reply(rows)
        elif resource == "assets":
            rows = [entry for space in spaces for entry in _asset_entries(request, space)]
        elif match := _IN_SPACE.fullmatch(resource):
            space = self._state.space(match["space"])
            if not match["assets"]:
                return json_reply(_space_entry(space))
            if match["asset"]:
                return json_reply(_asset_entry(request, Asset.find(space, match["asset"])))
            rows = list(_asset_entries(request, space))
        else:
            raise Refusal(404, "The catalog has no such resource.")
        context = {"@odata.context": f"$metadata#{resource.rpartition('/')[2]}"}
        return json_reply(context | page(request, rows, behaviour.catalog_page_size, behaviour))


def _space_entry(space: Space) -> Json:
    return {"name": space.name, "label": space.label}


def _asset_entries(request: Request, space: Space) -> Iterator[Json]:
    exposed = (name for name, stored in space.objects.items() if stored.exposed)
    return (_asset_entry(request, Asset.find(space, name)) for name in exposed)


def _asset_entry(request: Request, asset: Asset) -> Json:
    entry: Json = {"name": asset.name, "label": asset.label, "spaceName": asset.space}
    for mode in ("relational", "analytical"):
        root = f"{origin_of(request)}{CONSUMPTION_ROOT}/{mode}/{asset.space}/{quote(asset.name, safe='')}/"
        entry[f"asset{mode.title()}MetadataUrl"] = f"{root}$metadata" if mode in asset.modes else None
        entry[f"asset{mode.title()}DataUrl"] = root if mode in asset.modes else None
    return entry | {
        "supportsAnalyticalQueries": "analytical" in asset.modes,
        "hasParameters": bool(asset.parameters),
    }
