"""The page of people: pairing, roles and budgets."""

from urllib.parse import urlencode

from aiohttp.web import Response

from agent_core.errors import Problem
from agent_core.turn.origin import LOCAL_OWNER, Account
from gateway.identity.people import is_local
from gateway.web.visit import Visit

MAX_SHOWN = 50


async def page(visit: Visit) -> Response:
    gateway, wanted = visit.gateway, visit.params["words"].strip().casefold()
    ledger, found, following = gateway.agent.ledger, list[tuple[str, Account]](), ""
    async for account, record in gateway.people.accounts.scan(visit.params["start"]):
        if not is_local(account) and wanted in f"{account} {record['name']}".casefold():
            if len(found) == MAX_SHOWN:
                following = urlencode({"words": wanted, "start": account})
                break
            found.append((account, record))
    people = []
    for account, record in found:
        who = await gateway.people.identify(account, record)
        policy = await gateway.contexts.policy_of(account)
        budget, *_ = await ledger.budgets(who.person, policy)
        people.append((account, record["name"], who.role, budget))
    waiting = [row async for row in gateway.features.access.waiting()][:MAX_SHOWN]
    budgets = await ledger.budgets(LOCAL_OWNER, visit.ctx.policy)
    return visit.page(
        "people", people=people, following=following, waiting=waiting, budgets=budgets
    )


def _role(visit: Visit, *roles: str) -> str:
    if (role := visit.params["role"]) not in roles:
        raise Problem(f"The role is {' or '.join(roles)}.")
    return role


async def pair(visit: Visit) -> str:
    code, role = visit.params["code"], _role(visit, "member", "owner")
    return f"Paired {await visit.gateway.features.access.admit(visit.ctx, code, role)}."


async def role(visit: Visit) -> str:
    account, role = visit.params["account"], _role(visit, "member", "owner", "revoked")
    await visit.gateway.features.access.set_role(visit.ctx, account, role)
    return f"Set {account} to {role}."


async def budget(visit: Visit) -> str:
    holder, period, amount = (visit.params[name] for name in ("holder", "period", "amount"))
    spending = visit.gateway.features.spending
    return f"The budget is now {await spending.set_budget(visit.ctx, holder, period, amount)}."
