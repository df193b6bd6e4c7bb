"""A task-end hook: it reads the result, and reopens the task by returning feedback."""

from covey_hook import task_output

reopened = set()  # a hook keeps its state for the whole session


def on_task_end(event):
    if event.exit_status != "ok" or event.task_id in reopened:
        return None
    if any(line.startswith("Verdict:") for line in (task_output() or "").splitlines()):
        return None
    reopened.add(event.task_id)
    return "The review has no verdict. End it with a line that starts with 'Verdict:'."
