"""What stands between a client and a real server, and fails when a test says so."""

import json


class Network:
    def __init__(self, app):
        self._app = app
        self.requests = []
        """The operations in each."""
        self.is_down = False
        self.answers_to_lose = 0

    async def __call__(self, scope, receive, send):
        async def noting():
            message = await receive()
            body.extend(message.get("body", b""))
            if message["type"] == "http.request" and not message.get("more_body"):
                self.requests.append([command["op"] for command in json.loads(body)["commands"]])
            return message

        async def cutting(message):
            """The server closes a connection whose answer is left unfinished."""
            if message["type"] == "http.response.start":
                await send(message)

        body = bytearray()
        if scope["type"] != "http":
            await self._app(scope, receive, send)
        elif self.is_down:
            await noting()
            await send({"type": "http.response.start", "status": 502})
            await send({"type": "http.response.body", "body": b"<h1>Bad Gateway</h1>"})
        elif self.answers_to_lose:
            self.answers_to_lose -= 1
            await self._app(scope, noting, cutting)
        else:
            await self._app(scope, noting, send)
