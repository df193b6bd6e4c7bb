import json


def summarize(task: str) -> str:
    """Write up a JSON list of measurements."""
    modules = [json.loads(text) for text in json.loads(task)]
    totals = [
        f"{sum(module[key] for module in modules):,} {key}" for key in ("lines", "functions", "classes")
    ]
    longest = sorted(modules, key=lambda module: -module["lines"])[:5]
    return "\n".join(
        [
            f"{len(modules)} modules: {', '.join(totals)}. The longest:",
            *(f"  {module['name']:20} {module['lines']:6,} lines" for module in longest),
        ]
    )
