"""A small JSON endpoint behind an unguessable path."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable

from monte_core.api import Json
from monte_core.hosting.log import explain


@contextlib.asynccontextmanager
async def endpoint(
    route: str, reply: Callable[[Json], Awaitable[Json]], address: str = "127.0.0.1"
) -> AsyncIterator[str]:
    """Yield a base URL. POST to it plus `route`; any failure is HTTP 502."""
    from aiohttp import web

    async def handle(request: web.Request) -> web.Response:
        try:
            return web.json_response(await reply(await request.json()))
        except Exception as error:
            return web.json_response({"error": {"message": explain(error)}}, status=502)

    secret = secrets.token_hex(16)
    app = web.Application(client_max_size=256 * 2**20)
    app.router.add_post(f"/{secret}{route}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, address, 0, backlog=1024).start()
        yield f"http://{address}:{runner.addresses[0][1]}/{secret}"
    finally:
        await runner.cleanup()
