"""Drives `simbroker mcp` with the official Python SDK, and checks each result against its tool's schema."""

import asyncio
import sys

from jsonschema import validate
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    server = StdioServerParameters(command=sys.argv[1], args=["mcp"])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        tools = (await session.list_tools()).model_dump(by_alias=True)["tools"]
        schemas = {tool["name"]: tool["outputSchema"] for tool in tools}

        async def call(tool, **arguments):
            result = (await session.call_tool(tool, arguments)).model_dump(by_alias=True)
            # The SDK skips this for a refusal, but other clients don't.
            validate(result["structuredContent"], schemas[tool])
            return result["structuredContent"]

        claim = await call("claim_simulator", boot=True)
        assert (await call("renew_simulator", claim_id=claim["claim_id"]))["udid"] == claim["udid"]
        assert (await call("release_simulator", claim_id=claim["claim_id"]))["released"]
        assert len((await call("claim_simulator", need=["ios", "ios"]))["claims"]) == 2
        assert (await call("claim_simulator"))["error"]["code"] == "busy"
        assert (await call("list_simulators"))["classes"][0]["held"] == 2


asyncio.run(main())
