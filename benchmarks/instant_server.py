"""`instant_server.py PORT`: an OpenAI-compatible server that says "yes" at once."""

import json
import sys

from aiohttp import web

REPLY = json.dumps(
    {
        "id": "reply",
        "object": "chat.completion",
        "created": 0,
        "model": "instant",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "yes"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }
)


async def reply(request: web.Request) -> web.Response:
    await request.read()
    return web.Response(text=REPLY, content_type="application/json")


app = web.Application()
app.router.add_route("*", "/{path:.*}", reply)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None, backlog=1024)
