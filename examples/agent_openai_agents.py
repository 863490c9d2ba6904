"""An agent of the OpenAI Agents SDK, with the episode's tools by MCP. It needs: pip install openai-agents"""

import asyncio
import os
import sys

from agents.mcp import MCPServerStreamableHttp

from agents import Agent, Runner


async def main():
    address = {"url": os.environ["SPICEGYM_MCP_URL"]}
    async with MCPServerStreamableHttp(address, client_session_timeout_seconds=600) as episode:
        agent = Agent(name="Assistant", instructions="Use the tools.", model="any", mcp_servers=[episode])
        history, heard = [], sys.stdin.read()
        while not heard.endswith("The episode is over."):
            result = await Runner.run(agent, [*history, {"role": "user", "content": heard}], max_turns=100)
            # What it says in words goes to the environment, where a customer may answer.
            answer = await episode.call_tool("act", {"action": result.final_output})
            history, heard = result.to_input_list(), answer.content[0].text


asyncio.run(main())
