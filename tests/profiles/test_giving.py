"""An owner gives a profile from a chat, and it binds every way to a tool or a model."""

from agent_core.catalog import HAIKU, OPUS, SONNET
from agent_core.turn.policy import Policy
from tests.cost.helpers import HARD, first
from tests.extensions.test_mcp import DEMO, LOUD, configure
from tests.operate.conftest import cli  # noqa: F401
from tests.profiles.helpers import GROUP, OTHER_GROUP, House
from tests.simulators.anthropic_api import Reply
from tests.simulators.service import until
from tests.simulators.world import OWNER, answer


async def test_a_child_has_no_shell_web_or_dear_model_until_it_is_taken_away(any_house):
    house, world = any_house, any_house.world
    await house.say(2, "/model opus")
    assert "Only an owner" in await house.say(2, "/profile me child")
    assert "Kit" in await house.say(OWNER, "/profile kit child")
    for where in ({}, GROUP):
        call = await world.ask(2, HARD, **where)
        assert call.body["model"] == SONNET and "with a child" in call.all_text
        assert "recall" in call.tool_names and "delegate" not in call.all_text
        assert not {"bash", "web_fetch", "web_search", "note"} & set(call.tool_names)
    assert "does not allow" in await house.say(2, "/model opus")
    assert "of $2.00" in await house.say(2, "/budget")
    assert "child" in await house.say(2, "/profile")
    assert "with a child" not in (await world.ask(3)).all_text
    await house.give(2, "off")
    assert (await world.ask(2)).body["model"] == OPUS


async def test_a_groups_profile_binds_everyone_there_and_follows_its_file(any_house):
    house, world = any_house, any_house.world
    house.write("harbour", "tools: [recall]", "Speak like a lighthouse keeper.")
    assert "This group now" in await house.say(OWNER, "/profile harbour", **GROUP)
    calls = [await world.ask(user, **GROUP) for user in (OWNER, 2, 3)]
    assert all(call.tool_names == ["recall"] and "lighthouse" in call.all_text for call in calls)
    assert calls[1].body["system"] == calls[2].body["system"]
    for where in ({}, OTHER_GROUP):
        assert "lighthouse" not in (await world.ask(2, **where)).all_text
    house.write("harbour", "tools:", "Speak like a pirate.")
    call = await world.ask(2, **GROUP)
    assert "pirate" in call.all_text and not call.tool_names
    assert "no longer" in await house.say(OWNER, "/profile off", **GROUP)
    assert "note" in (await world.ask(2, **GROUP)).tool_names


async def test_a_moderator_is_one_only_where_it_was_given(any_house):
    house, world, chats = any_house, any_house.world, []
    for where in (GROUP, OTHER_GROUP):
        await world.ask(2, **where)
        chats.append(world.chats[2])
    assert "in the group" in await house.say(OWNER, "/profile Kit moderator")
    assert "in the group" in await house.say(OWNER, "/profile moderator", **GROUP)
    await house.give(2, "child")
    await house.give(2, "moderator", **GROUP)
    assert [(await house.policy(2, chat)).moderates for chat in (*chats, "")] == [
        True,
        False,
        False,
    ]
    assert (await house.policy(2, chats[0])).profiles == ("child", "moderator")
    assert not (await house.policy(3, chats[0])).moderates
    assert "no such profile" in await house.say(
        OWNER, f"/profile {world.person(2)} moderator off", **OTHER_GROUP
    )
    await house.give(2, "moderator off", **GROUP)
    assert (await house.policy(2, chats[0])).profiles == ("child",)


async def test_a_new_profile_replaces_the_old_and_the_owner_sees_who_has_which(house):
    house.write("teen")
    await house.give(2, "child")  # before their first message
    assert "with a child" in (await house.world.ask(2)).all_text
    assert "in place of child" in await house.say(OWNER, "/profile Kit teen")
    assert f"Kit ({house.world.person(2)}): teen" in await house.say(OWNER, "/profile")
    assert "Kit" not in await house.say(OWNER, "/profile", **GROUP)
    assert "child, moderator, teen" in await house.say(OWNER, "/profile Kit tean")


async def test_tools_bind_rare_tools_sub_agents_swarms_servers_and_schedules(world, stack):
    configure(world, demo=DEMO | {"members": True})
    house = await House(world, stack).start(model=OPUS)
    await until(lambda: house.gateway.features.mcp_servers.tools(Policy()), 60, "the tools")
    house.write("few", f"tools: [recall, Task, {LOUD}]\nmodels: haiku", "Mind your manners.")
    await house.say(2, "/schedule add in 4s: say Q771")
    await house.give(2, "few")
    assert set((await world.ask(2)).tool_names) == {"recall", "delegate", LOUD}
    for name in ("schedules", "note", "mcp__demo__environment"):
        assert "no tool named" in (await world.use_tool(2, name))["content"]
    await world.use_tool(2, "delegate", agent="analyst", task="look it up")
    await house.say(2, "/swarm find out about herons")
    await until(lambda: world.model_saw("Q771"), 20, "the scheduled run")
    for call in world.model.calls:
        assert set(call.tool_names) <= {"recall", "delegate", LOUD}
        assert call.body["model"] == HAIKU
    members = [call for call in world.model.calls if "Another agent gave" in call.all_text]
    assert len(members) > 1 and all("Mind your manners" in call.all_text for call in members)
    house.write("few", "ask: mcp__demo__say_lod")
    assert "is no tool" in await house.say(OWNER, "/profile")


async def test_a_mistake_closes_and_is_named_to_the_owner_alone(any_house):
    house, world = any_house, any_house.world
    house.write("kids", "tools: [recal]")
    assert "did not give it" in await house.say(OWNER, f"/profile {world.person(2)} kids")
    owners = world.chats[OWNER]
    house.write("kids", "tools: [recall]")
    await house.give(2, "kids")
    house.write("kids", "tols: [recall]")
    for text in ("hello Q101", "/swarm Q101"):
        assert "cannot answer" in await house.say(2, text)
    assert not world.model.calls and "tols" not in world.platform.transcript(world.chats[2])
    await world.platform.wait_for(owners, "tols")
    (world.home / "profiles/kids.md").unlink()
    assert "no profiles/kids.md" in await house.say(OWNER, "/profile")
    assert "cannot answer" in await house.say(2, "hello")
    await house.give(2, "kids off")
    house.write("kids", "language: DE")
    await house.give(2, "kids")
    assert "use `de`" in (await world.ask(2)).all_text
    house.write("kids", "tools: [recall]")
    assert (await world.ask(2)).tool_names == ["recall"]


async def test_doctor_names_mistakes_and_an_export_carries_profiles(house, cli):  # noqa: F811
    world, file = house.world, house.world.folder / "backup.tar.gz"
    house.write("kids", "tools: [recall]")
    await house.give(2, "kids")
    await house.gateway.close(0)
    assert (await cli("export", file))[0] == 0
    (world.home / "profiles/kids.md").unlink()
    house.write("other", "models: gpt")
    status, said = await cli("doctor")
    assert status and "no profiles/kids.md" in said and "`models` cannot be `gpt`" in said
    world.env["MINICLAW_HOME"] = str(world.folder / "elsewhere")
    assert (await cli("import", file))[0] == 0
    await house.start()
    assert (await house.policy(2)).only == (("recall",),)


async def test_linking_unlinking_and_erasing_shed_no_profile(house):
    for user in (2, 3):
        await house.world.ask(user)
    await house.give(2, "child")
    await house.say(OWNER, "/budget Barnaby none")
    await house.say(2, "/erase")
    assert "Erased" in await house.say(2, "/erase yes")
    await house.link(3, 2)
    assert "of $2.00" in await house.say(2, "/budget")
    await house.link(3, 4)
    for user in (2, 4):
        assert "Unlinked" in await house.say(user, "/unlink")
    for user in (2, 3, 4):
        assert "with a child" in (await house.world.ask(user)).all_text


async def test_linking_multiplies_no_moderator_and_no_documents(house):
    house.write("staff", f"documents: {house.world.folder}\nbudget: 40")
    await house.give(2, "moderator", **GROUP)
    group = house.world.chats[OWNER]
    await house.give(2, "staff")
    await house.link(2, 3)
    assert (await house.policy(3)).documents
    await house.say(3, "/unlink")
    for user, has in ((2, True), (3, False)):
        policy = await house.policy(user)
        assert (bool(policy.documents), policy.profile_budget == 40) == (has, has)
        assert (await house.policy(user, group)).moderates == has


async def test_a_profile_that_is_given_ends_a_running_turn(house):
    house.world.model.script = first(Reply(text="word " * 400, chunk_chars=5, chunk_delay=0.1))
    said = await house.platform.say(2, "tell a story")
    await until(lambda: house.world.model.calls)
    await house.give(2, "child")
    await house.world.told(said, "so I stopped")


async def test_a_narrowed_file_ends_a_running_turn_and_new_words_do_not(house):
    world = house.world
    house.write("kids", "tools: [note, recall]")
    await house.give(2, "kids")

    def editing(fields, body):
        def script(call):
            if call.tool_results:
                return answer(call)
            house.write("kids", fields, body)
            return Reply(tools=[("note", {"word": body})])

        return script

    world.model.script = editing("tools: [note, recall]", "Rhyme.")
    assert "FINIS" in await house.say(2, "go")
    await house.say(2, "/new")
    world.model.script = editing("tools: [recall]", "Hush.")
    assert "so I stopped" in await house.say(2, "go")
    assert house.ran == ["Rhyme."]


async def test_help_begins_with_few_commands_and_fewer_for_a_child(any_house):
    house = any_house
    await house.give(3, "child")
    child, member, owner = [(await house.say(user, "/help")).count(":") for user in (3, 2, OWNER)]
    assert child < member < owner < 16
    everything = await house.say(2, "/help all")
    assert "/swarm" in everything and "/pair" not in everything
    childs = await house.say(3, "/help all")
    assert "/remember" in childs and "/swarm" not in childs and "/agents" not in childs
    assert "add a name" not in everything + await house.say(2, "/help", **GROUP)
    assert "add a name" in await house.say(OWNER, "/help", **GROUP)
    assert "/timezone" in await house.say(2, "/help zone")
    assert "Stage" not in await house.say(2, "/status")
    assert "Stage" in await house.say(OWNER, "/status")
