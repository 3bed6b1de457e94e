"""What the catalog and the data routes of the consumption API share."""

import re
from collections.abc import Sequence

from starlette.requests import Request

from sap_backend.sandbox.behaviour import Behaviour
from sap_backend.sandbox.documents import Json
from sap_backend.sandbox.routes.base import REST_ROOT, Refusal, whole_number

CONSUMPTION_ROOT = f"{REST_ROOT}/consumption"


def odata_name(name: str) -> str:
    return re.sub(r"^(?=\d)|\W", "_", name)


def require_consumption_role(behaviour: Behaviour) -> None:
    if behaviour.consumption_denied:
        raise Refusal(403, "You lack the privilege to consume data.")


def page(request: Request, rows: Sequence[Json], size: int, behaviour: Behaviour) -> Json:
    """One page of the rows that `$skip` and `$top` ask for.

    SAP documents that a page gets no next link if the request had either, even when the server cuts it.
    The `$skiptoken` in the link is a guess.
    """
    query = request.query_params
    asked = rows[whole_number(query, "$skip", 0) :][: whole_number(query, "$top", len(rows))]
    start = whole_number(query, "$skiptoken", 0)
    body: Json = {"value": asked[start : start + size]}
    if start + size < len(asked) and (behaviour.next_link_with_top or not {"$top", "$skip"} & query.keys()):
        path = request.scope["raw_path"].decode()
        target = path.rpartition("/")[2] if behaviour.relative_next_links else origin_of(request) + path
        options = request.url.include_query_params(**{"$skiptoken": start + size}).query
        body["@odata.nextLink"] = f"{target}?{options}"
    return body


def origin_of(request: Request) -> str:
    return str(request.base_url).rstrip("/")
