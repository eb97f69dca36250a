"""An OpenAI-compatible server that does what its prompt says: `scripted_model.py PORT [REQUEST_LOG]`.

The last line of the first user turn is a JSON list with one step for each reply:

    "text"                      say it
    {"cut": "text"}             say it, and run out of tokens
    {"call": NAME, "with": {}}  call a tool
    {"status": 500}             fail
    {"exit": 1}, {"hang": true}
    {"from": VARIABLE}          the step that this environment variable holds
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from aiohttp import web


async def complete(request):
    body = await request.json()
    for log in sys.argv[2:]:
        with Path(log).open("a") as lines:
            lines.write(json.dumps(body) + "\n")
    messages = body["messages"]
    prompt = next(turn["content"] for turn in messages if turn["role"] == "user")
    turn = sum(turn["role"] == "assistant" for turn in messages)
    step = json.loads(prompt.splitlines()[-1])[turn] if prompt.endswith("]") else "No script."
    if isinstance(step, dict) and "from" in step:
        step = json.loads(os.environ[step["from"]])
    message, reason = {"role": "assistant", "content": step}, "stop"
    if isinstance(step, dict):
        if "exit" in step:
            os._exit(step["exit"])
        if "hang" in step:
            await asyncio.Event().wait()
        if "status" in step:
            return web.json_response({"message": "maximum context length exceeded"}, status=step["status"])
        if "call" in step:
            function = {"name": step["call"], "arguments": json.dumps(step["with"])}
            calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
            message, reason = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
        else:
            message["content"], reason = step["cut"], "length"
    choices = [{"index": 0, "finish_reason": reason, "message": message}]
    reply = {"id": "c", "object": "chat.completion", "created": 0, "model": "m", "choices": choices}
    return web.json_response(reply | {"usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}})


async def models(request):
    return web.json_response({"data": [{"id": os.environ.get("SERVED_NAME", "m")}]})


app = web.Application()
app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/models", models)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, backlog=1024, shutdown_timeout=0.1)
