"""Setup and doctor, for other providers."""

from gateway.config.loading import read_dotenv
from tests.simulators.anthropic_api import Reply
from tests.simulators.openai_api import OpenAI
from tests.simulators.process import free_port

PING = Reply(tools=[("ping", {})])


async def test_doctor_tries_a_tool_call(cli, server):
    server.newer = True
    server.next.append(PING)
    status, out = await cli("doctor")
    assert "openai/gpt-4o: called a tool" in out and "ANTHROPIC" not in out, status
    _, out = await cli("doctor", MINICLAW_MODEL="openai/tiny")
    assert "called no tool" in out and "--jinja" in out and "MINICLAW_PRICES=openai/tiny=" in out


async def test_doctor_names_a_wrong_model_or_key(cli, server):
    server.models = ["gpt-5"]
    status, out = await cli("doctor")
    assert status == 1 and "has no model gpt-4o" in out and "It offers gpt-5" in out
    status, out = await cli("doctor", OPENAI_API_KEY="medlar-and-quince")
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
