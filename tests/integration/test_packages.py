async def test_the_sandbox_runs_the_systems_python(bubblewrap, hands):
    assert await (await hands()).bash("python3 -c 'print(6 * 7)'") == "42"
