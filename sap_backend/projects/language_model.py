"""An OpenAI-compatible chat endpoint."""

from collections.abc import Sequence
from typing import Any

import httpx
import msgspec

from sap_backend.domain.errors import RateLimited, SetupRequired, UpstreamError
from sap_backend.plumbing.masking import KnownSecrets
from sap_backend.sap.http import exchange
from sap_backend.settings import Settings

_PEER = "The language model"


class Function(msgspec.Struct):
    name: str
    arguments: str | dict[str, Any] | None = None
    """JSON text by the specification, but some servers send the object."""

    @property
    def json(self) -> bytes:
        given = self.arguments or {}
        return given.encode() if isinstance(given, str) else msgspec.json.encode(given)


class ToolCall(msgspec.Struct):
    function: Function
    id: str | None = None


class AssistantMessage(msgspec.Struct):
    content: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(msgspec.Struct):
    message: AssistantMessage
    finish_reason: str | None = None


class _Completion(msgspec.Struct):
    choices: list[Choice]


class LanguageModel:
    def __init__(self, settings: Settings, http: httpx.AsyncClient, known: KnownSecrets) -> None:
        base = (settings.model_base_url or "").rstrip("/").removesuffix("/chat/completions")
        self._address = f"{base}/chat/completions"
        self._name = settings.model_name
        self._http = http
        self._known = known
        self._headers = {"content-type": "application/json"}
        if settings.model_api_key:
            known.add(settings.model_api_key.get_secret_value())
            self._headers["authorization"] = f"Bearer {settings.model_api_key.get_secret_value()}"

    def masked(self, text: str) -> str:
        """As the model gets it: without any secret of the backend."""
        return self._known.scrub(text.encode()).decode()

    async def complete(self, messages: Sequence[Any], tools: Sequence[Any], may_call: bool = True) -> Choice:
        """Raises: BackendError"""
        body: dict[str, Any] = {"model": self._name, "messages": messages}
        if tools:
            body |= {"tools": tools, "tool_choice": "auto" if may_call else "none"}
        content = self._known.scrub(msgspec.json.encode(body))
        answer = await exchange(
            self._http, _PEER, "POST", self._address, content=content, headers=self._headers
        )
        if answer.status == 429:
            raise RateLimited(f"{_PEER} is busy, or its quota is spent. Try again later.")
        if answer.status in (401, 403, 404):
            raise SetupRequired(
                f"{_PEER} refused the request (HTTP {answer.status}). "
                "The operator should check DSP_MODEL_BASE_URL, DSP_MODEL_NAME and DSP_MODEL_API_KEY."
            )
        if answer.status != 200:
            raise UpstreamError(f"{_PEER} failed (HTTP {answer.status}). Try again, or start a new chat.")
        try:
            return msgspec.json.decode(self._known.scrub(answer.body), type=_Completion).choices[0]
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, IndexError):
            raise UpstreamError(f"{_PEER} did not answer as an OpenAI-compatible endpoint does.") from None
