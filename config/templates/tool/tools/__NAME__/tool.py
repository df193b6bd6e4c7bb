from collections import Counter


def run(text: str, top: int = 3) -> dict:
    """Count the words of a text, and list the most frequent."""
    words = text.lower().split()
    return {"words": len(words), "frequent": [word for word, _ in Counter(words).most_common(top)]}
