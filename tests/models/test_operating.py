"""Setup and doctor, for other providers."""

from gateway.config.loading import read_dotenv
from gateway.config.settings import Settings
from gateway.operate.model_checks import is_free
from tests.simulators.anthropic_api import Reply
from tests.simulators.openai_api import OpenAI
from tests.simulators.process import free_port

PING = Reply(tools=[("ping", {})])


async def test_doctor_spends_nothing_on_a_model_with_a_price(cli, server):
    server.models = ["gpt-4o"]
    _, out = await cli("doctor")
    assert "lists gpt-4o" in out and "doctor --live" in out
    server.models = ["gpt-5"]
    _, out = await cli("doctor")
    assert "does not list gpt-4o" in out and "It offers gpt-5" in out and not server.calls
    status, out = await cli("doctor", OPENAI_API_KEY="medlar-and-quince")
    assert status == 1 and "Check OPENAI_API_KEY" in out and "medlar" not in out


def test_a_hosted_model_without_a_price_is_not_taken_for_a_free_one():
    assert not is_free(Settings(openai_api_key="k"), "openai/new")
    assert is_free(Settings(vllm_base_url="http://192.168.1.5:8000/v1"), "vllm/new")


async def test_doctor_tries_a_tool_call_on_a_server_of_ones_own(cli, server):
    server.newer = True
    server.next.append(PING)
    status, out = await cli("doctor", MINICLAW_PRICES="openai/gpt-4o=0/0")
    assert "openai/gpt-4o: called a tool" in out and "ANTHROPIC" not in out, status
    _, out = await cli("doctor", MINICLAW_MODEL="openai/tiny")
    assert "called no tool" in out and "--jinja" in out and "MINICLAW_PRICES=openai/tiny=" in out


async def test_doctor_names_a_wrong_model_or_key(cli, server):
    server.models = ["gpt-5"]
    own = {"MINICLAW_MODEL": "openai/tiny"}
    status, out = await cli("doctor", **own)
    assert status == 1 and "has no model tiny" in out and "It offers gpt-5" in out
    status, out = await cli("doctor", OPENAI_API_KEY="medlar-and-quince", **own)
    assert status == 1 and "Check OPENAI_API_KEY" in out and "medlar" not in out


async def test_setup_offers_other_providers_and_keeps_keys_apart(world, stack):
    server = await stack.enter_async_context(OpenAI(lambda call: PING, "deepseek"))
    wrong = world.env.pop("ANTHROPIC_API_KEY")
    world.env["MINICLAW_PORT"] = str(free_port())
    status, out, err = await world.run("setup", stdin=f"\ndeepseek\n{server.url}/v1\n{wrong}\n")
    assert status == 1 and "was not sent" in err and not server.headers

    answers = f"\ndeepseek\n{server.url}/v1\n{server.key}\ndeepseek-flash\n" + "\n" * 12
    status, out, err = await world.run("setup", stdin=answers)
    assert status == 0 and "called a tool" in out and server.key not in out + err, out + err
    wanted = server.env() | {"MINICLAW_MODEL": "deepseek/deepseek-flash"}
    assert read_dotenv(world.home / ".env").items() >= wanted.items()
    status, out, err = await world.run("setup", stdin="\n" * 12)
    assert status == 0 and "Replace it?" in out and "ANTHROPIC" not in out, out + err
