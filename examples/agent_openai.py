"""Relays messages: spicegym eval ToolUse-Calc-v0 --agent "python examples/agent_openai.py" --model SPEC"""

import json
import os
import sys

import httpx
from openai import OpenAI, omit


def mcp(method, **params):
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"accept": "application/json, text/event-stream"}
    return http.post(os.environ["SPICEGYM_MCP_URL"], json=request, headers=headers).json()["result"]


client, http = OpenAI(), httpx.Client(timeout=None)
own = [tool | {"parameters": tool["inputSchema"]} for tool in mcp("tools/list")["tools"][:-1]]  # All but act.
tools = [{"type": "function", "function": tool} for tool in own] or omit
messages, result = [{"role": "user", "content": sys.stdin.read()}], {}
while not result.get("structuredContent", {}).get("done"):
    reply = client.chat.completions.create(model="any", messages=messages, tools=tools).choices[0].message
    messages.append(reply)
    for call in reply.tool_calls or ():
        result = mcp("tools/call", name=call.function.name, arguments=json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result["content"][0]["text"]})
    if not reply.tool_calls:
        result = mcp("tools/call", name="act", arguments={"action": reply.content})
        messages.append({"role": "user", "content": result["content"][0]["text"]})
