"""Divides members into packs."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from fusion_models.features.spec import SEQUENCE_FEATURES
from fusion_models.training.member import Member
from fusion_models.training.recipe import Recipe

# Members of one stack may differ in these.
_PER_MEMBER = frozenset(
    {"lr", "lr_decay", "weight_decay", "epochs", "patience", "loss_weighting", "dropout", "grl_lambda"}
)
# Running a stack's Python costs about as much per step as training this many parameters.
_STACK_OVERHEAD = 200_000


@lru_cache(maxsize=4096)
def shape_key(recipe: Recipe) -> str:
    shared = {name: value for name, value in recipe.params.items() if name not in _PER_MEMBER}
    return repr((recipe.architecture.name, shared, [spec.key for spec in recipe.specs.values()]))


def _split(members: list[Member], parts: int) -> list[list[Member]]:
    return [members[start::parts] for start in range(min(parts, len(members)))]


def make_packs(
    members: Sequence[Member], parameters: Callable[[Recipe], int], workers: int, limit: int
) -> list[list[Member]]:
    """Packs of at most `limit` parameters that keep `workers` busy; the costliest first."""

    def size(pack: Sequence[Member]) -> int:
        return sum(parameters(member.run.recipe) for member in pack)

    def cost(pack: Sequence[Member]) -> float:
        return size(pack) + _STACK_OVERHEAD * len({shape_key(member.run.recipe) for member in pack})

    seeds: dict[str, set[int]] = defaultdict(set)
    for member in members:
        seeds[member.run.recipe.key].add(member.run.seed)
    by_recipe, by_stream = defaultdict(list), defaultdict(list)
    for member in members:
        run = member.run
        if len(seeds[run.recipe.key]) > 1 and SEQUENCE_FEATURES.isdisjoint(run.recipe.specs):
            by_recipe[run.recipe.key, run.stream, member.epoch].append(member)
        else:
            by_stream[run.stream, run.seed, member.epoch].append(member)

    # A recipe's seeds are packed without regard to other recipes or to the number of workers,
    # so that launching it alone repeats the same arithmetic to the last bit.
    packs = [pack for alike in by_recipe.values() for pack in _split(alike, math.ceil(size(alike) / limit))]

    share = cost(members) / workers
    for on_stream in by_stream.values():
        by_shape = defaultdict(list)
        for member in on_stream:
            by_shape[shape_key(member.run.recipe)].append(member)
        is_sequential = not SEQUENCE_FEATURES.isdisjoint(on_stream[0].run.recipe.specs)
        room = 8 * limit if is_sequential else limit  # their batches outgrow any cache, and cost more to gather
        stacks = [
            stack
            for alike in by_shape.values()
            for stack in _split(alike, max(math.ceil(size(alike) / room), round(cost(alike) / share)))
        ]
        count = max(math.ceil(size(on_stream) / room), round(cost(on_stream) / share))
        if count > workers:  # so that the last packs do not leave workers idle
            count = math.ceil(count / workers) * workers
        bins: list[list[Member]] = [[] for _ in range(min(count, len(stacks)))]
        for stack in sorted(stacks, key=cost, reverse=True):
            min(bins, key=cost).extend(stack)
        packs += bins
    return sorted(packs, key=lambda pack: -cost(pack) * max(m.run.recipe.params["epochs"] for m in pack))
