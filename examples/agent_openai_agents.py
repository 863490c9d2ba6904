"""The OpenAI Agents SDK, with the episode's tools by MCP. docs/agents.md has the command."""

import asyncio
import os
import sys

from agents.mcp import MCPServerStreamableHttp

from agents import Agent, Runner


async def main():
    address = {"url": os.environ["SPICEGYM_MCP_URL"]}
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=600) as episode:
        agent = Agent(
            name="Assistant",
            instructions="Do the task with the tools. To say something to a person, call act.",
            model="any",
            mcp_servers=[episode],
        )
        result = await Runner.run(agent, sys.stdin.read(), max_turns=100)
        print(result.final_output)


asyncio.run(main())
