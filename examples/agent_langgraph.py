"""A LangGraph agent. It needs: pip install langchain langchain-openai langchain-mcp-adapters"""

import asyncio
import os
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI


async def main():
    episode = {"url": os.environ["SPICEGYM_MCP_URL"], "transport": "streamable_http"}
    tools = {tool.name: tool for tool in await MultiServerMCPClient({"episode": episode}).get_tools()}
    graph = create_agent(ChatOpenAI(model="any"), list(tools.values()), system_prompt="Use the tools.")
    history, heard = [], sys.stdin.read()
    while not heard.endswith("The episode is over."):
        history = (await graph.ainvoke({"messages": [*history, ("user", heard)]}))["messages"]
        # What it says in words goes to the environment, where a customer may answer.
        heard = (await tools["act"].ainvoke({"action": history[-1].text}))[0]["text"]


asyncio.run(main())
