"""Who is who in a game: each agent's role, its seat in that role, and its side."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from a3c_trainer.environments.spaces import Viewed
from a3c_trainer.errors import UsageError, suggest
from a3c_trainer.settings.groups import Environment
from a3c_trainer.settings.roles import MAX_ROLES, Role

NO_SEAT = -1  # Of an agent that the run's first launch did not know.
Group = Callable[[str], bool]  # Whether it has the agent of that name.


class Place(NamedTuple):
    role: int
    seat: int
    side: int


class Cast:
    def __init__(self, spaces: Mapping[Hashable, Any], settings: Environment) -> None:
        """`spaces` has each agent's observation space and action space."""
        named = {str(agent): own for agent, own in spaces.items()}
        self.agents = list(named)
        self.roles = settings.roles or _roles_of(named, settings.shared_policy)
        self.teams = settings.teams if settings.competitive else [self.agents]
        self.teams = self.teams or [[agent] for agent in self.agents]
        self._places: dict[str, Place] = {}
        self.spaces = [self._spaces_of(number, named) for number in range(len(self.roles))]

    def place_of(self, agent: str) -> Place:
        if not (place := self._places.get(agent)):
            role = self._role_of(agent)
            mates = self.roles[role].agents
            sides = [n for x in (agent, mates[0]) for n, team in enumerate(self.teams) if x in team]
            seat = mates.index(agent) if agent in mates else NO_SEAT
            place = self._places[agent] = Place(role, seat, sides[0] if sides else 0)
        return place

    def side(self, number: int) -> Group:
        return lambda agent: self.place_of(agent).side == number

    def role_means(self, returns: Mapping[str, float], group: Group) -> dict[str, float]:
        """The mean return of each role, over those of its agents that are in the group."""
        each: dict[str, list[float]] = {}
        for agent in filter(group, returns):
            each.setdefault(self.roles[self.place_of(agent).role].name, []).append(returns[agent])
        return {name: sum(own) / len(own) for name, own in each.items()}

    def group(self, names: str, flag: str) -> Group:
        """From names of roles and of agents, as in "adversary+agent_0"."""
        roles = [role.name for role in self.roles]
        known = [*roles, *self.agents]
        wanted = {names} if names in known else {name.strip() for name in names.split("+")}
        for name in sorted(wanted.difference(known)):
            hint = suggest(name, known) or f"; its roles are {', '.join(roles):.200}"
            raise UsageError(f"{flag}: the game has no role or agent {name!r:.80}{hint}")
        return lambda agent: agent in wanted or roles[self.place_of(agent).role] in wanted

    def teams_in(self, sides: str) -> list[list[str]]:
        """From `--sides`. The agents that it leaves out are one more side."""
        groups = [self.group(names, "--sides") for names in sides.split(",")]
        teams = [list(filter(group, self.agents)) for group in groups]
        placed = [agent for team in teams for agent in team]
        for agent in (agent for agent in self.agents if placed.count(agent) > 1):
            raise UsageError(f"--sides has {agent} on two sides")
        return list(filter(None, [*teams, [x for x in self.agents if x not in placed]]))

    def _role_of(self, agent: str) -> int:
        found = [n for n, role in enumerate(self.roles) if agent in role.agents]
        found += [n for n, role in enumerate(self.roles) if stem_of(agent) == role.name]
        if not found and len(self.roles) > 1:
            names = ", ".join(role.name for role in self.roles)
            raise UsageError(f"the agent {agent!r:.80} has none of the run's roles: {names:.200}")
        return found[0] if found else 0

    def _spaces_of(self, role: int, spaces: dict[str, Any]) -> Viewed:
        agents = [agent for agent in spaces if self.place_of(agent).role == role]
        if not agents:
            raise UsageError(f"the game has no agent of the run's role {self.roles[role].name}")
        for agent in agents:
            pairs = zip(("observation", "action"), spaces[agents[0]], spaces[agent], strict=True)
            for kind, first, other in (pair for pair in pairs if pair[1] != pair[2]):
                raise UsageError(
                    f"one policy plays {agents[0]} and {agent}, but the {kind} space of the first "
                    f"is {first!r:.150}, and that of the second is {other!r:.150}"
                )
        return Viewed(*spaces[agents[0]])


def stem_of(agent: str) -> str:
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"


def name_of(team: list[str], roles: list[Role]) -> str:
    """As `--sides` and `--role` take it."""
    whole = {
        agent: role.name for role in roles if {*role.agents} <= {*team} for agent in role.agents
    }
    return "+".join(dict.fromkeys(whole.get(agent, agent) for agent in team))


def mean_of(returns: Mapping[str, float], group: Group | None = None) -> float:
    """Of a group's returns, or of all. It is 0 if none of the group took part."""
    own = [total for agent, total in returns.items() if not group or group(agent)]
    return sum(own) / max(len(own), 1)


def _roles_of(spaces: dict[str, Any], is_shared: bool) -> list[Role]:
    stems = dict.fromkeys(map(stem_of, spaces))
    if is_shared:
        return [Role(next(iter(stems)) if len(stems) == 1 else "agent", list(spaces))]
    roles = []
    for stem in stems:
        groups = _alike((agent for agent in spaces if stem_of(agent) == stem), spaces)
        roles += [Role(stem if len(groups) == 1 else group[0], group) for group in groups]
    if len(roles) > MAX_ROLES:
        raise UsageError(
            f"the game has {len(roles)} roles, and the limit is {MAX_ROLES}. Agents share a role "
            "if their names differ only in a last number. Or give --shared-policy"
        )
    return roles


def _alike(agents: Iterable[str], spaces: dict[str, Any]) -> list[list[str]]:
    groups: list[list[str]] = []
    for agent in agents:
        if group := next((group for group in groups if spaces[group[0]] == spaces[agent]), None):
            group.append(agent)
        else:
            groups.append([agent])
    return groups
