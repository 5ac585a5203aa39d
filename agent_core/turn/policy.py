"""What an asker may do. `Policy.of` is the one place where a role becomes rights, and
`profile.apply` the one where profiles change them."""

from dataclasses import dataclass

from agent_core.catalog import AUTO, LOCAL
from agent_core.settings import AgentSettings
from agent_core.util.tool_names import among

MEMBERS_MONTH = 5.0  # dollars each


@dataclass(frozen=True, slots=True)
class Policy:
    """People with equal policies get the same tools and instructions, and so share a cache."""

    admin: bool = False  # may use owners' commands
    #: May reach owners' tools and MCP servers, the host, everyone's spending and the model's
    #: errors. Never in a group.
    privileged: bool = False
    personal: bool = False  # may reach the local owner's USER.md, skills and team
    withheld: tuple[str, ...] = ()  # patterns of the tools that are not offered
    models: tuple[str, ...] | None = None  # to pin or be routed to; None is any
    fallbacks: tuple[str, ...] = ()
    local_only: bool = False  # no cloud model is open to them
    monthly_budget: float | None = None  # unless an owner has set another
    shares_budget: bool = False  # spends from the budget of all members
    group: bool = False  # the turn is in a group
    #: May manage others' schedules, memories and turns here, and reading along. Owners do, and a
    #: moderator in the group or server where that was given.
    moderates: bool = False
    group_documents: bool = False  # moderators have added some to this group

    profiles: tuple[str, ...] = ()  # the names of those that apply. The rest comes from them.
    faults: tuple[tuple[str, str], ...] = ()  # each broken one's name and mistake
    instructions: tuple[str, ...] = ()
    only: tuple[tuple[str, ...], ...] = ()  # lists of patterns; a tool must be in each
    asks: tuple[str, ...] = ()  # patterns of the tools that need approval
    approvers: tuple[tuple[str, ...], ...] = ()  # one of each list approves, in the asker's place
    profile_budget: float | None = None  # in place of `monthly_budget`; /budget only lowers it
    group_budgets: tuple[tuple[str, float], ...] = ()  # by the id of a group or a server
    documents: tuple[str, ...] = ()  # folders; in a group, only those of the group's profile
    hosts: tuple[str, ...] = ()  # that commands may reach unasked
    language: str = ""
    group_language: str = ""  # that of the group's profile alone

    def allows(self, tool: str) -> bool:
        """Whether the profiles do."""
        return all(among(tool, patterns) for patterns in self.only)

    @classmethod
    def of(
        cls, settings: AgentSettings, *, owner: bool, group: bool = False, local_owner: bool = False
    ) -> "Policy":
        privileged, chosen = owner and not group, () if owner else settings.member_models
        usual = (
            tuple(dict.fromkeys(settings.ladder)) if settings.model == AUTO else (settings.model,)
        )
        budget = settings.monthly_budget
        return cls(
            admin=owner,
            privileged=privileged,
            personal=privileged and local_owner,
            withheld=settings.disabled_tools + (() if privileged else settings.owner_tools),
            models=None if owner else chosen or usual,
            fallbacks=tuple(m for m in settings.fallback_models if m in chosen or not chosen),
            local_only=settings.model == LOCAL or set(chosen) == {LOCAL},
            monthly_budget=MEMBERS_MONTH if budget is None and not owner else budget,
            shares_budget=not owner,
            group=group,
            moderates=owner,
        )


#: For listing all that a feature could offer to anyone.
WIDEST = Policy(admin=True, privileged=True, personal=True, moderates=True)
