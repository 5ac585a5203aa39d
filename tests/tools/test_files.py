import asyncio
import os

import psutil
import pytest

from agent_core.errors import Problem
from agent_core.features.tools.housekeeping import Housekeeping
from agent_core.features.tools.quota import Quota
from agent_core.features.tools.workspace import Workspaces
from tests.in_process import feature
from tests.simulators.service import until


async def test_people_groups_and_folders_each_have_their_own_files(hands):
    hands = await hands()
    await hands.use("write_file", path="a/notes.txt", content="marmalade")
    mine = str(await hands.root() / "a/notes.txt")
    for path in ("a/notes.txt", "/workspace/a/notes.txt", "~/a/notes.txt", mine):
        assert (await hands.use("read_file", path=path)).text == "marmalade"
    for who in ({"user": 3}, {"user": 1}, {"group": True}, {"folder": "run"}):
        for path in ("a/notes.txt", "../a/notes.txt", "../dm/a/notes.txt", mine):
            assert (await hands.use("read_file", await hands.turn(**who), path=path)).is_error


async def test_no_link_or_pipe_leads_out_or_hangs(hands, tmp_path):
    hands = await hands()
    root, outside = await hands.root(), tmp_path / "outside"
    outside.mkdir()
    (outside / "secret").write_text("tangerine")
    (root / "file").symlink_to(outside / "secret")
    (root / "folder").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new")
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    for path in ("file", "folder/secret", "loop", "pipe", ".", "a\0b", "x" * 300):
        for name in ("read_file", "send_file"):
            result = await hands.use(name, path=path)
            assert result.is_error and "tool failed" not in result.text
    for path in ("file", "folder/new", "dangling", "../x", "/skills/x"):
        assert (await hands.use("write_file", path=path, content="x")).is_error
    assert (await hands.use("edit_file", path="file", old="tang", new="x")).is_error
    assert (await hands.use("grep", pattern="tang")).text == "Nothing matches."
    assert [(p.name, p.read_text()) for p in outside.iterdir()] == [("secret", "tangerine")]

    (root / "real").write_text("plum")
    (root / "alias").symlink_to("real")
    assert (await hands.use("read_file", path="alias")).text == "plum"


async def test_a_folder_swapped_for_a_link_after_the_check_leads_nowhere(hands, tmp_path):
    hands = await hands()
    spaces, ctx = feature(hands.gateway, Workspaces), await hands.turn()
    place = spaces.target(ctx, "folder/new")
    (spaces.root(ctx) / "folder").symlink_to(tmp_path)
    [outcome] = await asyncio.gather(spaces.write(ctx, place, b"x"), return_exceptions=True)
    assert "folder/new" in str(outcome)
    assert not (tmp_path / "new").exists()


async def test_an_edit_changes_only_what_it_names(hands):
    hands = await hands()
    file = await hands.root() / "run.sh"
    file.write_bytes(b"\xef\xbb\xbfone\r\ntwo \xe9\r\none\r\n")
    file.chmod(0o755)
    assert "2 times" in (await hands.use("edit_file", path="run.sh", old="one", new="1")).text
    assert (await hands.use("edit_file", path="run.sh", old="six", new="6")).is_error
    await hands.use("edit_file", path="run.sh", old="one\ntwo", new="1\n2")
    assert file.read_bytes() == b"\xef\xbb\xbf1\r\n2 \xe9\r\none\r\n"
    assert file.stat().st_mode & 0o777 == 0o755


async def test_a_long_file_is_read_in_parts_with_nothing_lost(hands):
    hands = await hands()
    text = "".join(f"line {n} 中文\n" for n in range(5000))
    (await hands.root() / "long.txt").write_text(text, encoding="utf-16")
    read = ""
    while len(read) < len(text):
        part = await hands.use("read_file", path="long.txt", offset=len(read))
        read += part.text.partition("\n[")[0]
    assert read == text


async def test_glob_and_grep_find_files_and_lines(hands):
    hands = await hands()
    for path in ("a.py", "src/b.py", "src/c.md", ".git/d.py"):
        await hands.use("write_file", path=path, content=f"first\nin {path}\n")
    found = await asyncio.gather(
        hands.use("glob", pattern="**/*.py"),
        hands.use("glob", pattern="/workspace/src/*.{py,md}"),
        hands.use("grep", pattern="^in", glob="*.md"),
        hands.use("grep", pattern="first", path="src/b.py"),
        hands.use("grep", pattern="("),
    )
    assert [result.text for result in found[:4]] == [
        "a.py\nsrc/b.py",
        "src/b.py\nsrc/c.md",
        "src/c.md:2: in src/c.md",
        "src/b.py:1: first",
    ]
    assert "not valid" in found[4].text


async def test_a_write_past_the_quota_is_refused_and_the_old_file_stays(hands):
    hands = await hands(workspace_mb=1)
    await hands.use("write_file", path="a", content="a" * 600_000)
    assert "1 MB" in (await hands.use("write_file", path="b", content="b" * 600_000)).text
    assert (await hands.use("write_file", path="a", content="a" * 2_000_000)).is_error
    assert not (await hands.use("write_file", path="a", content="c" * 700_000)).is_error
    assert os.listdir(await hands.root()) == ["a"]


async def test_linking_keeps_both_peoples_files_and_erasing_removes_them(hands):
    hands = await hands()
    spaces, two, three = (
        feature(hands.gateway, Housekeeping),
        *[await hands.turn(user) for user in (2, 3)],
    )
    for ctx, text in ((two, "two"), (three, "three")):
        await hands.use("write_file", ctx, path="d/same.txt", content=text)
    await spaces.merge(two.person, three.person)
    assert sorted(p.read_text() for p in three.scope.workspace.glob("d/same*")) == ["three", "two"]
    assert not two.scope.workspace.parent.exists()
    await spaces.erase(three.person)
    assert not list((three.scope.home / "workspaces").iterdir())


async def test_a_file_is_sent_to_the_chat(app, world):
    await app()
    await world.use_tool(2, "write_file", path="out/plan.txt", content="gooseberry")
    await world.use_tool(2, "send_file", path="out/plan.txt")
    [file] = [file for post in world.platform.posts[world.chats[2]] for file in post.files]
    assert (file.name, file.data) == ("plan.txt", b"gooseberry")


async def test_a_process_on_another_volume_says_so_and_still_works(redis, hands, tmp_path, capsys):
    first = await hands(redis_url=redis.url)
    while not await first.gateway.store.space("workspaces").get("volume"):
        await asyncio.sleep(0.01)
    second = await hands(redis_url=redis.url, home=tmp_path / "elsewhere")
    await until(lambda: "does not see the volume" in capsys.readouterr().err, what="a warning")
    result = await second.use("write_file", path="a", content="x")
    assert not result.is_error and "does not see the volume" in result.text
    assert "volume" not in (await first.use("write_file", path="a", content="x")).text


async def test_more_groups_do_not_give_a_person_more_room(bubblewrap, hands):
    hands = await hands(workspace_mb=1)
    places = [await hands.turn(group=group) for group in (0, 1, 2)]
    wrote = [await hands.use("write_file", ctx, path="a", content="a" * 900_000) for ctx in places]
    assert [result.is_error for result in wrote] == [False, False, True]
    fill = "for n in 1 2 3 4; do head -c 200K /dev/zero > f$n; done"
    assert "together 1.75 MB" in await hands.bash(fill, places[2])
    await hands.bash("rm a", places[0])
    assert await hands.bash(fill, places[2]) == ""


def test_a_measure_that_is_reused_misses_no_change(tmp_path):
    root, mine, another = tmp_path / "dm", Quota(4, 0), Quota(4, 0)
    (root / "a").mkdir(parents=True)
    for number in range(600):
        (root / f"a/{number}").touch()
    os.utime(root / "a", (0, 0))
    first = mine.measure(root)
    mine.write(root, "b/c/new", b"x" * 50_000)
    reused = mine.measure(root, reuse=True)
    assert reused.walked == first.walked and reused.entries == another.measure(root).entries
    for name, measured in (("0", True), ("added", False)):  # by a command elsewhere; by hand
        mine.measure(root)
        (root / "a" / name).write_bytes(b"x" * 500_000)
        if measured:
            another.measure(root)
        assert mine.measure(root, reuse=True).total == another.measure(root).total
    with pytest.raises(Problem, match="4 MB"):
        mine.write(root, "more", b"x" * 900_000)


async def test_one_persons_slow_searches_hold_up_nobody_else(hands):
    hands = await hands()
    (await hands.root() / "a").write_text("a" * 60 + "!")
    ctx = await hands.turn()
    slow = [asyncio.create_task(hands.use("grep", ctx, pattern="(a+)+$")) for _ in range(8)]
    await until(lambda: len(psutil.Process().children()) >= 2, what="the searches")
    assert (await hands.use("glob", await hands.turn(3), pattern="*")).text == "Nothing matches."
    assert not any(task.done() for task in slow)
    for task in slow:
        task.cancel()
    await asyncio.wait(slow)
