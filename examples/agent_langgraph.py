"""A LangGraph agent. It needs: pip install langchain langchain-openai langchain-mcp-adapters"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


async def main():
    episode = {"url": os.environ["SPICEGYM_MCP_URL"], "transport": "streamable_http"}
    graph = create_agent(
        ChatOpenAI(model="any"),
        await MultiServerMCPClient({"episode": episode}).get_tools(),
        system_prompt="Do the task with the tools. To say something to a person, call act.",
    )
    state = await graph.ainvoke({"messages": [("user", sys.stdin.read())]}, {"recursion_limit": 200})
    print(state["messages"][-1].text)


asyncio.run(main())
