"""A harness with no model: each line of its task that starts with a tool's name calls that tool."""

import json
import os
import sys
import urllib.request


def say(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def mcp(method, **params):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    headers = {"Authorization": f"Bearer {os.environ['MCP_TOKEN']}", "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(os.environ["MCP_URL"], body, headers)) as response:
        return json.load(response)["result"]


def main(session, mode):
    task = sys.stdin.read()
    say("session", id=session)
    mcp(
        "initialize",
        protocolVersion="2025-06-18",
        capabilities={},
        clientInfo={"name": "toy", "version": "1"},
    )
    tools, answer = {tool["name"] for tool in mcp("tools/list")["tools"]}, f"{mode} session"
    for number, line in enumerate(task.splitlines()):
        name, _, command = line.partition(" ")
        if name == "quit":
            sys.exit(command)
        if name in tools:
            say("call", id=str(number), name=name, input={"command": command})
            result = mcp("tools/call", name=name, arguments={"command": command})
            say("result", id=str(number), text=result["content"][0]["text"], failed=result["isError"])
            answer += "\n" + result["content"][0]["text"]
    say("delta", text=answer)
    say("usage", input=len(task), output=len(answer))
    say("end", text=answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
