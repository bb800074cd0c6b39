"""`--model NAME --base-url URL`: an OpenAI-compatible chat endpoint, through the official SDK."""

import asyncio
import importlib
import os
import time
from typing import Any
from urllib.parse import urlsplit

from harness import Status, UsageError
from search.agent.voice import Reply
from search.extras import require

_RETRIES = 4


class Endpoint:
    def __init__(self, model: str, base_url: str, per_minute: float | None = None) -> None:
        """The key is `OPENAI_API_KEY`, where the server wants one. `per_minute` spaces the calls out."""
        require("llm", "--model", "openai")
        try:
            is_url = (parts := urlsplit(base_url)).scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_url = False
        if not is_url:
            raise UsageError("--base-url must be an http or https address, such as http://127.0.0.1:8000/v1")
        if per_minute is not None and not per_minute > 0:
            raise UsageError(f"--agent-rate must be a positive number of calls a minute, not {per_minute}")
        self._model, self._base_url, self._gap_s = model, base_url, 60 / per_minute if per_minute else 0
        self._next_at, self._limit_name = 0.0, "max_tokens"

    async def ask(self, prompt: str, max_tokens: int) -> Reply:
        openai = await asyncio.to_thread(importlib.import_module, "openai")
        self._next_at = (turn := max(self._next_at, time.monotonic())) + self._gap_s
        await asyncio.sleep(turn - time.monotonic())
        key = os.environ.get("OPENAI_API_KEY") or "none"
        try:
            # The SDK backs off on 429 and 5xx, for as long as the server's Retry-After asks.
            async with openai.AsyncOpenAI(
                base_url=self._base_url, api_key=key, max_retries=_RETRIES, timeout=None
            ) as api:
                messages = [{"role": "user", "content": prompt}]
                limit = {self._limit_name: max_tokens}
                return self._reply(await api.chat.completions.create(model=self._model, messages=messages, **limit))
        except (openai.OpenAIError, ValueError) as error:
            if self._limit_name == "max_tokens" and "max_completion_tokens" in str(error):
                # OpenAI's own reasoning models know the limit by this name alone, and most other servers by the old.
                self._limit_name = "max_completion_tokens"
                return await self.ask(prompt, max_tokens)
            is_final = getattr(error, "status_code", 404) in (401, 403, 404)
            reason = f"the endpoint failed: {error}"
            return Reply("", self._model, 0, 0, Status.CRASH, reason, is_final)

    def _reply(self, answer: Any) -> Reply:
        usage, choice = getattr(answer, "usage", None), next(iter(getattr(answer, "choices", None) or ()), None)
        if choice is None:
            return Reply("", self._model, status=Status.CRASH, reason="the endpoint's answer is no chat completion")
        counts = [
            n if type(n := getattr(usage, f"{kind}_tokens", None)) is int else None for kind in ("prompt", "completion")
        ]
        text = str(getattr(getattr(choice, "message", None), "content", None) or "")
        model = str(getattr(answer, "model", None) or self._model)
        if getattr(choice, "finish_reason", None) == "length":
            reason = "the reply was cut off at the token limit; send the code alone"
            return Reply(text, model, counts[0], counts[1], Status.COMPILE_ERROR, reason)
        return Reply(text, model, counts[0], counts[1])
