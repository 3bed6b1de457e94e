"""An OpenAI-compatible endpoint that says what a test has scripted."""

import contextlib
import json
import secrets
from collections import deque

from starlette.requests import Request
from starlette.responses import JSONResponse

from sap_backend.plumbing.loopback import serve_on_loopback


def says(text, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish_reason}
    return JSONResponse({"choices": [choice]})


def calls(name, arguments=None, /, **given):
    """`arguments` is sent as it is, in place of `given` as JSON text."""
    function = {"name": name, "arguments": json.dumps(given) if arguments is None else arguments}
    return says(None, "tool_calls", tool_calls=[{"id": secrets.token_hex(4), "function": function}])


class ScriptedModel:
    def __init__(self):
        self.key = f"sk-{secrets.token_hex(16)}"
        self.settings = {}
        self.requests = []
        self._script = deque()

    def will(self, *answers):
        """Each answer is an ASGI app. After the last, the model says "Done."."""
        self._script = deque(answers)
        self.requests.clear()

    def said_by(self, role):
        """In the last request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == role]

    async def app(self, scope, receive, send):
        request = Request(scope, receive)
        self.requests.append(await request.json())
        if (scope["path"], request.headers.get("authorization")) != (
            "/v1/chat/completions",
            f"Bearer {self.key}",
        ):
            answer = JSONResponse({}, 401)
        elif not _is_well_formed(self.requests[-1]["messages"]):
            answer = JSONResponse({}, 400)
        else:
            answer = self._script.popleft() if self._script else says("Done.")
        await answer(scope, receive, send)


def _is_well_formed(messages):
    """Real servers want a result for each earlier call, and parse its arguments."""
    made = [call for message in messages for call in message.get("tool_calls", ())]
    try:
        for call in made:
            json.loads(call["function"]["arguments"])
    except (ValueError, TypeError):
        return False
    return [call["id"] for call in made] == [m["tool_call_id"] for m in messages if m["role"] == "tool"]


@contextlib.asynccontextmanager
async def scripted_model():
    model = ScriptedModel()
    async with serve_on_loopback(model.app) as port:
        model.settings = {
            "DSP_MODEL_BASE_URL": f"http://127.0.0.1:{port}/v1",
            "DSP_MODEL_NAME": "scripted",
            "DSP_MODEL_API_KEY": model.key,
        }
        yield model
