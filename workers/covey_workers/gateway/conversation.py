"""A conversation in a provider's own form, so that each message is encoded once."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby

from covey_workers.gateway import anthropic, openai
from covey_workers.gateway.contract import Dialect, News, Options
from covey_workers.gateway.drivers import Driver, read_options, sent_name
from covey_workers.gateway.protocol import Message

DRIVERS: dict[Dialect, Driver] = {"anthropic": anthropic, "openai": openai}


class Conversation:
    def __init__(self, dialect: Dialect) -> None:
        self.driver = DRIVERS[dialect]
        self.revision = 0
        self.options = Options()
        self.url = ""
        self._head = b""
        self._names: dict[str, str] = {}
        self._runs: list[bytes] = []
        self._ends: list[int] = []  # for each run, how many messages there are up to its end

    def update(self, news: News, endpoint: str) -> None:
        if (preamble := news.preamble) is not None:
            self.options, self.url = read_options(preamble.config), self.driver.url(endpoint)
            self._head = self.driver.head(preamble, self.options, endpoint)
            self._names = {
                sent: tool.name for tool in preamble.tools if (sent := sent_name(tool.name)) != tool.name
            }
        kept, end = bisect_right(self._ends, news.keep), news.keep
        del self._runs[kept:], self._ends[kept:]
        for run in _runs(news.messages):
            end += len(run)
            if encoded := self.driver.run(run):
                self._runs.append(encoded)
                self._ends.append(end)
        self.revision += 1

    def tool_name(self, sent: str) -> str:
        """The tool that the provider knows as `sent`."""
        return self._names.get(sent, sent)

    def body(self, goes_on: bool) -> bytes:
        """Writing to the provider's cache costs extra, which pays only if the conversation `goes_on`."""
        messages = self.driver.joined(self._runs.copy(), goes_on and self.options.prompt_cache)
        return b"".join((self._head if messages else self._head.removesuffix(b","), messages, b"]}"))


def _runs(messages: Sequence[Message]) -> Iterator[list[Message]]:
    for spoken, run in groupby(messages, lambda message: message.role == "assistant"):
        if spoken:
            yield from ([message] for message in run)
        else:
            yield list(run)
