"""A LangGraph tool-calling agent with its SQLite checkpointer: `langgraph_agent.py URL AGENTS TURNS FOLDER REPEATS`.

It is run with threads and with asyncio, and the faster counts. Its tool is a function in its own process.
"""

import asyncio
import json
import os
import statistics
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

os.environ["LANGSMITH_TRACING"] = os.environ["LANGCHAIN_TRACING_V2"] = "false"

from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

url, folder = sys.argv[1], sys.argv[4]
agents, turns, repeats = int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[5])
TASK = {"messages": [("user", "Call echo until told to stop.")]}


@tool
def echo(text: str) -> str:
    """Return the text."""
    return text


model = ChatOpenAI(model="stub", base_url=f"{url}/v1", api_key="none", use_responses_api=False).bind_tools(
    [echo]
)


def compiled(think, saver):
    builder = StateGraph(MessagesState)
    builder.add_node("think", think)
    builder.add_node("tools", ToolNode([echo]))
    builder.add_edge(START, "think")
    builder.add_conditional_edges("think", tools_condition)
    builder.add_edge("tools", "think")
    return builder.compile(saver)


def config():
    return {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 2 * turns + 10}


def rate(began, states):
    assert all(len(state["messages"]) == 2 * turns for state in states)
    return len(states) * turns / (time.perf_counter() - began)


def with_threads():
    with (
        SqliteSaver.from_conn_string(f"{folder}/threads.sqlite") as saver,
        ThreadPoolExecutor(agents) as pool,
    ):
        graph = compiled(lambda state: {"messages": [model.invoke(state["messages"])]}, saver)
        rates = [
            rate(time.perf_counter(), list(pool.map(lambda _: graph.invoke(TASK, config()), range(count))))
            for count in [1, *[agents] * repeats]
        ]
    return statistics.median(rates[1:])


async def with_asyncio():
    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    async with AsyncSqliteSaver.from_conn_string(f"{folder}/asyncio.sqlite") as saver:
        graph = compiled(think, saver)
        rates = [
            rate(
                time.perf_counter(),
                await asyncio.gather(*(graph.ainvoke(TASK, config()) for _ in range(count))),
            )
            for count in [1, *[agents] * repeats]
        ]
    return statistics.median(rates[1:])


print(json.dumps({"turns_per_sec": max(with_threads(), asyncio.run(with_asyncio()))}))
