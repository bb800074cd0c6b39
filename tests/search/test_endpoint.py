"""What real model servers answer, from a scripted one."""

import asyncio
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from harness import Status, load_task
from harness.values.card import typical_card
from search.agent import Endpoint
from search.agent.client import without_reasoning
from search.agent.prompt import Briefing
from search.record.trial import Trial

OVERFLOWS = [
    "This model's maximum context length is 4096 tokens. However, you requested 9092 tokens.",
    "'max_tokens' or 'max_completion_tokens' is too large: 8192.",
    "request (4476 tokens) exceeds the available context size (4096 tokens)",
    "prompt is too long: 4476 tokens > 4096 maximum",
]


def said(content, finish="stop", **more):
    return 200, {"choices": [{"finish_reason": finish, "message": {"content": content, **more}}]}


def error(status, message, **more):
    return status, {"error": {"message": message, **more}}


@contextmanager
def serving(answer, **headers):
    """Yields an endpoint whose server answers each request's body with `answer(body)`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, document = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            for name, value in (headers | {"Content_Type": "application/json"}).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield Endpoint("tiny", f"http://127.0.0.1:{server.server_port}/v1")
        finally:
            server.shutdown()


def ask(client, prompt="hello"):
    return asyncio.run(client.ask(prompt, 8192))


def test_every_parallel_call_learns_the_new_name_of_the_limit():
    together = threading.Barrier(3, timeout=60)

    def answer(body):
        if "max_tokens" not in body:
            return said(str(body["max_completion_tokens"]))
        together.wait()
        return error(400, "Use 'max_completion_tokens' instead.")

    async def three(client):
        return await asyncio.gather(*(client.ask("hello", 9) for _ in range(3)))

    with serving(answer) as client:
        assert [reply.text for reply in asyncio.run(three(client))] == ["9"] * 3


@pytest.mark.parametrize("as_date", [False, True])
def test_a_long_wait_ends_the_asking(as_date):
    wait = formatdate(time.time() + 7200, usegmt=True) if as_date else "7200"
    with serving(lambda _: error(429, "slow down"), Retry_After=wait) as client:
        reply = ask(client)
    assert (reply.is_final, "a wait of 7" in reply.reason) == (True, True)


def test_an_empty_account_ends_the_asking():
    with serving(lambda _: error(429, "pay up", code="insufficient_quota"), Retry_After="0.01") as client:
        assert ask(client).is_final


@pytest.mark.parametrize("message", OVERFLOWS)
def test_a_reply_gets_the_room_that_the_context_has_left(message):
    with serving(lambda body: error(400, message) if any("tokens" in key for key in body) else said("a")) as client:
        assert ask(client).text == "a"


def test_a_prompt_that_cannot_fit_ends_the_asking_unless_the_last_one_did():
    with serving(lambda body: said("a") if "short" in str(body) else error(400, OVERFLOWS[0])) as client:
        replies = [ask(client, prompt) for prompt in ("long", "short", "long", "long")]
    assert [reply.is_final for reply in replies] == [True, False, False, True]
    assert "does not fit" in replies[0].reason


def test_content_may_be_a_list_of_parts():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]}
    with serving(lambda _: said([thought, {"type": "text", "text": "x = "}, {"type": "text", "text": "1"}])) as client:
        assert ask(client).text == "x = 1"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (said(None, refusal="I cannot"), "refused: I cannot"),
        (said([{"type": "refusal", "refusal": "I cannot"}]), "refused: I cannot"),
        (said("x = ", "content_filter"), "content filter"),
    ],
)
def test_a_refusal_is_named(answer, cause):
    with serving(lambda _: answer) as client:
        reply = ask(client)
    assert (reply.status, cause in reply.reason) == (Status.COMPILE_ERROR, True)


@pytest.mark.parametrize("answer", [said(None, "length", reasoning_content="hmm"), said("<think>hmm", "length")])
def test_replies_spent_on_reasoning_name_the_option_and_end_the_asking(answer):
    with serving(lambda _: answer) as client:
        replies = [ask(client), ask(client)]
    assert [(reply.is_final, "--agent-reply-tokens" in reply.reason) for reply in replies] == [(0, 1), (1, 1)]


@pytest.mark.parametrize("thoughts", ["", "<think>x = 0</think>", "So x = 0.\n</think>\n\n"])
def test_thoughts_are_no_part_of_a_proposal(thoughts):
    assert without_reasoning(f"{thoughts}x = '</think>'") == "x = '</think>'"


@pytest.mark.parametrize("is_model", [False, True])
def test_a_module_is_told_to_keep_its_layers(is_model):
    survey = SimpleNamespace(card=typical_card("sm_90"), timed_shapes=[(8,)], work={(8,): 1})
    briefing = Briefing(replace(load_task("rmsnorm"), is_model=is_model), survey, "run")
    prompt = briefing.prompt(Trial(0, (), 0, "seed", (8,), "", "", Status.OK, estimate=1.0))
    assert ("Keep the layers and weights" in prompt) == is_model


@pytest.mark.parametrize(("task", "peak"), [("matmul", 1071), ("fp8_block_gemm", 2141)])
def test_the_agent_is_told_the_peak_of_the_tasks_products(task, peak):
    survey = SimpleNamespace(card=typical_card("sm_90"), timed_shapes=[(8,)], work={(8,): 1})
    prompt = Briefing(load_task(task), survey, "run").prompt(
        Trial(0, (), 0, "seed", (8,), "", "", Status.OK, estimate=1.0)
    )
    assert f"the card's peak of {peak} TFLOP/s" in prompt
