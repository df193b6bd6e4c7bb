"""A conversation in a provider's own form, so that each message is encoded once."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from covey_workers.gateway import anthropic, openai
from covey_workers.gateway.contract import Dialect, News, Options
from covey_workers.gateway.drivers import Driver, read_options, sent_name
from covey_workers.gateway.protocol import Message

DRIVERS: dict[Dialect, Driver] = {"anthropic": anthropic, "openai": openai}

_MARKED_RUNS = 3
"""The end of this request is marked for the cache, and so is the end of the one before.

Anthropic looks only 20 blocks back from a mark, which a turn of many calls would outrun.
"""


class Conversation:
    def __init__(self, dialect: Dialect) -> None:
        self.driver = DRIVERS[dialect]
        self.revision = 0
        self.options = Options()
        self.url = ""
        self._head = b""
        self._names: dict[str, str] = {}
        self._text = bytearray()  # every run, and a comma after each
        self._offsets = [0]  # in it, of each run and of the end
        self._ends: list[int] = []  # for each run, how many messages there are up to its end

    def update(self, news: News, endpoint: str) -> None:
        if (preamble := news.preamble) is not None:
            self.options, self.url = read_options(preamble.config), self.driver.url(endpoint)
            self._head = self.driver.head(preamble, self.options, endpoint)
            self._names = {
                sent: tool.name for tool in preamble.tools if (sent := sent_name(tool.name)) != tool.name
            }
        kept, end = bisect_right(self._ends, news.keep), news.keep
        del self._text[self._offsets[kept] :], self._offsets[kept + 1 :], self._ends[kept:]
        for run in _runs(news.messages):
            end += len(run)
            if encoded := self.driver.run(run):
                self._text += encoded + b","
                self._offsets.append(len(self._text))
                self._ends.append(end)
        self.revision += 1

    def tool_name(self, sent: str) -> str:
        """The tool that the provider knows as `sent`."""
        return self._names.get(sent, sent)

    def body(self, goes_on: bool) -> bytes:
        """Writing to the provider's cache costs extra, which pays only if the conversation `goes_on`."""
        offsets = self._offsets[-1 - _MARKED_RUNS :]
        with memoryview(self._text) as text:
            last = [bytes(text[start : end - 1]) for start, end in pairwise(offsets)]
            if goes_on and self.options.prompt_cache:
                last = list(map(self.driver.marked, last))
            head = self._head if last else self._head.removesuffix(b",")
            return b"".join((head, text[: offsets[0]], b",".join(last), b"]}"))


def _runs(messages: Sequence[Message]) -> Iterator[list[Message]]:
    for spoken, run in groupby(messages, lambda message: message.role == "assistant"):
        if spoken:
            yield from ([message] for message in run)
        else:
            yield list(run)
