"""A process driver. A real one would name an installed CLI; this one brings its harness along as a file."""

import json
from pathlib import Path

from wit_world.exports import process as p

TOY = Path(__file__).with_name("toy.py").read_text()


def describe():
    return p.Description(
        harness="toy",
        binary="python3",
        version_args=["--version"],
        tested_versions=[],
        interrupt=p.InterruptMethod.SIGNAL_INT,
        required_env=[],
        streams_text=True,
        reports_usage=True,
    )


def launch(request):
    bridge = request.bridge
    return p.LaunchPlan(
        args=["{files_dir}/toy.py", request.session.id, request.session.mode.name.lower()],
        env_set=[("MCP_URL", bridge.url), ("MCP_TOKEN", bridge.bearer_token)] if bridge else [],
        files=[p.DriverFile("toy.py", TOY)],
        stdin=request.task.encode(),
        keep_stdin_open=False,
        interrupt_stdin=None,
    )


def parse(lines):
    return [_event(json.loads(line)) if line.startswith("{") else p.Event_Note(line) for line in lines]


def classify_exit(status):
    message = f"exit code {status.code}: {status.stderr_tail}"
    return p.Event_TurnFailed(p.TurnFailure(p.FailureKind.HARNESS_ERROR, message))


def _event(said):
    match said["type"]:
        case "session":
            return p.Event_SessionStarted(p.SessionInfo(said["id"], "none", None))
        case "call":
            return p.Event_ToolCall(p.ToolCallInfo(said["id"], said["name"], json.dumps(said["input"])))
        case "result":
            return p.Event_ToolResult(p.ToolResultInfo(said["id"], said["text"], said["failed"]))
        case "delta":
            return p.Event_TextDelta(said["text"])
        case "usage":
            return p.Event_Usage(p.Usage(said["input"], said["output"], None, None, None))
    return p.Event_TurnEnd(said["text"])
