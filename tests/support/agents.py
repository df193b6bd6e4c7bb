"""Manifests and turns for agents that delegate."""

from support.waiting import events


def delegate(capsule, *tasks):
    """A turn that starts one child for each task."""
    return {
        "tool_calls": [{"name": "delegate-task", "input": {"capsule": capsule, "task": t}} for t in tasks]
    }


def recursive(model, **inference):
    """The manifest of an agent that may start itself, as `agent`."""
    entry = {"name": "agent", "runtime": "capsule", "source": "."}
    return model.manifest(
        artifacts=[entry], capabilities={"spawn": {"allow": ["agent"]}}, inference=inference
    )


def spent(sessions):
    """The tokens that the provider reported to these sessions."""
    calls = [event for session in sessions for event in events(session, "inference")]
    return sum(event["input_tokens_actual"] + event["output_tokens_actual"] for event in calls)
