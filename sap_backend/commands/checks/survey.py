"""What SAP does not document, tried on a real tenant for `doctor --report`.

Every line is made of our own words, statuses, counts and outlines. None has a name, a value or a definition.
"""

import contextlib
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from datasphere_api.plain import spell
from datasphere_api.v1 import common_pb2 as pb
from sap_backend.commands.checks.outline import is_saps_own, outline
from sap_backend.domain.errors import BackendError
from sap_backend.domain.object_types import ALL_TYPES, FLOW_TYPES, ObjectKind
from sap_backend.lineage import trace
from sap_backend.lineage.documents import parse_definition
from sap_backend.lineage.model import ObjectDefinition, Shape
from sap_backend.sap.catalog import all_catalog_assets, catalog_spaces
from sap_backend.sap.cli.gate import DISCOVERY_PATH
from sap_backend.sap.http import HttpResponse
from sap_backend.sap.oauth import SignIn
from sap_backend.sap.repository import ListedObject
from sap_backend.sap.row_queries import RowQuery, service_root, target_of
from sap_backend.sap.tenant import Tenant

_SPACES = 3
_SAMPLES = 8
_ABSENT = "DSP_DOCTOR_ABSENT"
_REST_ROOT = "/api/v1/datasphere"
_CONTENT = "application/vnd.sap.datasphere.object.content"
_SELECTABLE = "technicalName,businessName,type,semanticUsage,status,createdOn,changedOn,deployedOn,changedBy"
_SORTABLE = ("technicalName", "createdOn", "changedOn")
_COMMANDS_OF_INTEREST = re.compile(
    r"^objects .* list$|^tasks .* (list|status)$|connections list$|lineage|graph|depend"
)
_JSON = {"accept": "application/json", "accept-language": "en"}

Lines = AsyncIterator[str]


class _NoOtherObjects:
    def shape(self, node: str) -> Shape | None:
        return None

    def is_space(self, name: str) -> bool:
        return False

    def has_object(self, node: str) -> bool:
        return False


class Survey:
    """It sends one request at a time, within the tenant's budget. A topic that fails says so, and the rest go on."""

    def __init__(self, tenant: Tenant, spaces: list[str]) -> None:
        self._tenant = tenant
        self._user = tenant.user
        self._all_spaces = spaces
        self._space = spaces[0]
        self._listed: dict[ObjectKind, list[tuple[str, ListedObject]]] = {kind: [] for kind in ALL_TYPES}

    async def lines(self) -> list[str]:
        topics = {
            "commands": self._commands,
            "errors": self._errors,
            "listings": self._listings,
            "definitions": self._definitions,
            "versions": self._versions,
            "bulk read": self._bulk_read,
            "sign-in and limits": self._sign_in_and_limits,
            "catalog and rows": self._rows,
            "runs": self._runs,
            "connections": self._connections,
        }
        lines = []
        for title, topic in topics.items():
            lines += ["", f"## {self._tenant.connection.name} {title}"]
            try:
                async for line in topic():
                    lines.append(line)
            except BackendError as error:
                lines.append(f"stopped: {error.code}")
            except (LookupError, TypeError, AttributeError):
                lines.append("stopped: the answer has another shape than expected")
        return lines

    async def _commands(self) -> Lines:
        answer = await self._user.client.try_get(DISCOVERY_PATH, _JSON)
        paths = _json(answer)["paths"]
        yield f"{len(answer.body)} bytes, {len(paths)} paths"
        # The document is SAP's, and the same for every tenant of a release.
        for path, operations in paths.items():
            read = operations.get("get", {})
            ids = read.get("operationId", "")
            for command in ids if isinstance(ids, list) else [ids]:
                if isinstance(command, str) and _COMMANDS_OF_INTEREST.search(command):
                    names = [
                        p.get("name") or p["$ref"].rpartition("/")[2] for p in read.get("parameters", ())
                    ]
                    yield f"{command}: {path} ({', '.join(names)})"

    async def _errors(self) -> Lines:
        probes = {
            "an unknown object": (
                "objects views read",
                {"--space": self._space, "--technical-name": _ABSENT},
            ),
            "an unknown space": ("objects views list", {"--space": _ABSENT}),
            "an unknown --select": ("objects views list", {"--space": self._space, "--select": "absent"}),
            f"spaces list with {self._tenant.connection.settings.auth_mode}": ("spaces list", {}),
        }
        for title, (command, options) in probes.items():
            yield f"{title}: {_described(await self._run(command, options))}"

    async def _listings(self) -> Lines:
        options = {"--space": self._space, "--select": _SELECTABLE, "--top": "200"}
        answers = [await self._run(f"objects {words} list", options) for words in ("views", "local-tables")]
        pages = [_json(answer) for answer in answers if answer.status == 200]
        rows = [row for page in pages for row in page]
        yield f"HTTP {answers[0].status}, {len(rows)} entries"
        yield _block("an entry", outline(rows))
        fields = _SELECTABLE.split(",")
        yield f"left out at times: {_joined([field for field in fields if any(field not in row for row in rows)])}"
        longest: list[dict[str, Any]] = max(pages, key=len, default=[])
        columns = {field: [str(row.get(field)) for row in longest] for field in _SORTABLE}
        ascending = [field for field, values in columns.items() if values == sorted(values)]
        yield f"{len(longest)} entries ascend by: {_joined(ascending)}"
        names = [row["technicalName"] for row in rows]
        foreign = [name for name in names if "." in name and name.partition(".")[0] in self._all_spaces]
        yield f"named as of another space: {len(foreign)}"
        yield f"delta twins: {sum(name.endswith('_Delta') for name in names)}"
        over = await self._run("objects views list", {"--space": self._space, "--top": "201"})
        yield f"--top 201: HTTP {over.status}" + (
            f", {len(_json(over))} entries" if over.status == 200 else ""
        )

    async def _definitions(self) -> Lines:
        repository = self._user.repository
        for kind, listed in self._listed.items():
            for space in self._all_spaces[:_SPACES]:
                with contextlib.suppress(
                    BackendError
                ):  # The checks above have said which types are withheld.
                    if len(listed) < _SAMPLES:
                        listed += [(space, entry) for entry in await repository.list_objects(space, kind)]
            documents = []
            faults: Counter[str] = Counter()
            for space, entry in listed[:: max(len(listed) // _SAMPLES, 1)][:_SAMPLES]:
                try:
                    document = parse_definition(
                        await repository.read_object(space, kind, entry.technical_name)
                    )
                except BackendError as error:
                    faults[error.code] += 1
                    continue
                documents.append(document)
                faults.update(
                    _not_understood(ObjectDefinition(space, entry.technical_name, kind, document or {}))
                )
            counts = "".join(f", {count} {fault}" for fault, count in faults.items())
            yield _block(
                f"{spell(pb.ObjectType, kind)}, {len(documents)} read{counts}",
                outline(documents, is_definition=True),
            )

    async def _versions(self) -> Lines:
        views = self._listed[pb.OBJECT_TYPE_VIEWS]
        if not views:
            return
        changed = [pair for pair in views if pair[1].status == "ChangesToDeploy"]
        space, view = (changed or views)[0]
        yield f"the view has {'' if changed else 'no '}undeployed changes"
        answers = {}
        for variant in ("", ".design-time", ".run-time", ".simplified"):
            options = {"--space": space, "--technical-name": view.technical_name}
            answers[variant] = await self._run(
                "objects views read", options | {"--accept": f"{_CONTENT}{variant}+json"}
            )
            if variant:
                alike = _own_part(answers[variant], view) == _own_part(answers[""], view)
                yield f"{variant}: HTTP {answers[variant].status}, {'as' if alike else 'unlike'} the default"
        yield _block(".simplified", outline([_json(answers[".simplified"])], is_definition=True))

    async def _bulk_read(self) -> Lines:
        started = time.monotonic()
        export = await self._user.repository.read_many(self._space, None)
        yield f"a whole space: {len(export)} bytes in {time.monotonic() - started:.1f} s"
        sections = [section for section in msgspec.json.decode(export).values() if isinstance(section, dict)]
        for kind, listed in self._listed.items():
            if names := [entry.technical_name for space, entry in listed if space == self._space]:
                held = sum(any(name in section for section in sections) for name in names)
                yield f"{spell(pb.ObjectType, kind)}: {held} of {len(names)}"

    async def _sign_in_and_limits(self) -> Lines:
        sign_in = self._user.sign_in
        if isinstance(sign_in, SignIn) and self._tenant.connection.settings.auth_mode == "refresh_token":
            yield f"the refresh token was {'' if sign_in.has_rotated else 'not '}rotated"
        # If the remaining count falls by two from the first to the last, both draw on one quota.
        listing = await self._tenant.connection.pool.plan("objects views list", {"--space": self._space})
        cli = ("CLI", listing.target, listing.headers)
        for title, target, headers in (
            cli,
            ("OData", f"{_REST_ROOT}/consumption/catalog/spaces", _JSON),
            cli,
        ):
            said = (await self._user.client.try_get(target, headers)).headers
            limits = {name: said.get(f"x-ratelimit-{name}", "") for name in ("limit", "remaining")}
            yield f"{title} rate limit: {_joined([f'{name} {n}' for name, n in limits.items() if n.isdecimal()])}"

    async def _rows(self) -> Lines:
        client, allows = self._user.client, self._tenant.connection.allows
        assets = await all_catalog_assets(client)
        empty = {entry.name for entry in await catalog_spaces(client)} - {asset.space for asset in assets}
        yield f"{len(assets)} assets; {len(empty)} listed spaces have none"
        terms: set[str] = set()
        has_page = False
        for entry in [entry for entry in assets if entry.space and allows(entry.space)][:_SAMPLES]:
            asset = await self._user.consumption.asset(entry.space or "", entry.name)
            if asset.parameters:
                root = service_root(asset.space, asset.name, asset.analytical)
                xml = await client.get(f"{root}/$metadata", "metadata", _JSON | {"accept": "application/xml"})
                terms.update(
                    filter(is_saps_own, re.findall(r'Term="([\w.]+)"', xml.decode(errors="replace")))
                )
            elif asset.columns and not asset.analytical and not has_page:
                has_page = True
                query = RowQuery((), [asset.columns[0].wire_name], "", [], 0, 0)
                answer = await client.try_get(target_of(asset, query, None), _JSON)
                yield f"one column without $top: HTTP {answer.status}, {_page_form(answer)}"
        yield f"annotations of assets with parameters: {_joined(sorted(terms))}"

    async def _runs(self) -> Lines:
        get = self._user.client.try_get
        for kind in (pb.OBJECT_TYPE_TASK_CHAINS, *FLOW_TYPES):
            for space, entry in self._listed[kind][:1]:
                words, logs = spell(pb.ObjectType, kind), f"{_REST_ROOT}/tasks/logs/{quote(space, '')}"
                history = await get(f"{logs}/objects/{quote(entry.technical_name, '')}", _JSON)
                yield f"logs of {words}: {_described(history)}"
                if kind == pb.OBJECT_TYPE_TASK_CHAINS and history.status == 200 and (runs := _json(history)):
                    accept = {"accept": "application/vnd.sap.datasphere.task.log.details+json"}
                    details = await get(f"{logs}/{quote(str(runs[0]['logId']), '')}", accept)
                    yield f"one run: {_described(details)}"
                if kind == pb.OBJECT_TYPE_REPLICATION_FLOWS:
                    options = {"--space": space, "--technical-name": entry.technical_name}
                    yield f"status: {_described(await self._run('tasks replication-flows status', options))}"
        unknown = await get(f"{_REST_ROOT}/tasks/logs/{quote(self._space, '')}/objects/{_ABSENT}", _JSON)
        yield f"logs of an unknown object: {_described(unknown)}"

    async def _connections(self) -> Lines:
        answer = await self._user.client.try_get(
            f"{_REST_ROOT}/spaces/{quote(self._space, '')}/connections", _JSON
        )
        listed = _json(answer)
        yield f"without paging: HTTP {answer.status}" + (
            f", {len(listed)} entries" if isinstance(listed, list) else ""
        )

    async def _run(self, command: str, options: Mapping[str, str]) -> HttpResponse:
        request = await self._tenant.connection.pool.plan(command, dict(options))
        return await self._user.client.try_get(request.target, request.headers)


def _json(answer: HttpResponse) -> Any:
    """Anything but JSON counts as one text."""
    try:
        return msgspec.json.decode(answer.body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return answer.body[:1].decode(errors="replace") or None


def _described(answer: HttpResponse) -> str:
    return _block(f"HTTP {answer.status}", outline([_json(answer)]))


def _block(title: str, lines: list[str]) -> str:
    return "\n    ".join([title, *lines])


def _joined(words: list[str]) -> str:
    return ", ".join(words) or "none"


def _own_part(answer: HttpResponse, view: ListedObject) -> Any:
    """The sections beside it differ by variant even where the version is the same."""
    with contextlib.suppress(LookupError, TypeError):
        definition = _json(answer)["definitions"][view.technical_name]
        return definition["elements"], definition.get("query")
    return None


def _not_understood(definition: ObjectDefinition) -> set[str]:
    reasons = {spot.reason for spot in trace(definition, _NoOtherObjects()).blind_spots}
    return {
        spell(pb.GapReason, reason)
        for reason in reasons & {pb.GAP_REASON_UNKNOWN_FORMAT, pb.GAP_REASON_MALFORMED}
    }


def _page_form(answer: HttpResponse) -> str:
    if answer.status != 200:
        return "no rows"
    page = _json(answer)
    form = "none"
    if link := page.get("@odata.nextLink"):
        options = re.findall(r"(?:\$|%24)(skiptoken|skip|top)=", link)
        form = f"{'absolute' if link.startswith('http') else 'relative'}, with {_joined(options)}"
    return f"{len(page['value'])} rows in {len(answer.body)} bytes, next link: {form}"
