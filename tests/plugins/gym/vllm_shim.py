"""A `vllm` program for machines without a GPU: vLLM's front, with `transformers serve` as its engine.

Like vLLM, it binds its port before the model has loaded, runs the engine as a child, serves only the name it was
given, and exits when the engine does. It writes its arguments and environment to $SHIM_RECORD.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import aiohttp
from aiohttp import web

from monte_core.api import free_port

parser = argparse.ArgumentParser()
parser.add_argument("--version", action="version", version=os.environ.get("SHIM_VERSION", "0.35.0"))
parser.add_argument("command", choices=["serve"])
parser.add_argument("model")
for flag in ("--host", "--port", "--served-model-name"):
    parser.add_argument(flag, required=True)
options, _ = parser.parse_known_args()

port = free_port()
serve = [Path(sys.executable).with_name("transformers"), "serve", options.model, "--device", "cpu"]
engine = subprocess.Popen([*serve, "--host", "127.0.0.1", "--port", str(port)])
record = {"argv": sys.argv[1:], "env": dict(os.environ), "pids": [os.getpid(), engine.pid]}
Path(os.environ["SHIM_RECORD"]).write_text(json.dumps(record))


async def forward(method, path, body=None):
    try:
        async with aiohttp.request(method, f"http://127.0.0.1:{port}{path}", json=body) as reply:
            return web.json_response(body=await reply.read(), status=reply.status)
    except aiohttp.ClientError:
        return web.Response(status=503)


async def models(request):
    health = await forward("GET", "/health")
    return web.json_response({"data": [{"id": options.served_model_name}]}) if health.status == 200 else health


async def complete(request):
    body = await request.json()
    if body["model"] != options.served_model_name:
        return web.json_response({"type": "NotFoundError"}, status=404)
    return await forward("POST", request.path, {**body, "model": options.model})


async def main():
    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", complete)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, options.host, int(options.port)).start()
    while engine.poll() is None:
        await asyncio.sleep(0.1)
    sys.exit("EngineDeadError")


asyncio.run(main())
