"""Divides members into packs."""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from fusion_models.features.kinds import has_sequences
from fusion_models.training.member import Member
from fusion_models.training.recipe import Recipe

# Members of one stack may differ in these.
_PER_MEMBER = frozenset(
    {"lr", "lr_decay", "weight_decay", "epochs", "patience", "loss_weighting", "dropout", "grl_lambda"}
    | {"optimizer", "schedule", "warmup", "image_dropout", "max_train_loss", "wait_for_loss"}
)
# What a pack, a stack and a member cost a step beyond their arithmetic, in parameters that cost as much.
_PACK_OVERHEAD, _STACK_OVERHEAD, _MEMBER_OVERHEAD = 50_000, 150_000, 25_000
_SMALL_BATCH, _LARGE_BATCH = 32, 128
_COST_STEP = 5_000
_SEEDS_ALONE = 3  # of a repeatable recipe; more go in pairs
# Batches of sequences outgrow any cache and cost more to gather, so more members should share them.
_ROOM_FOR_SEQUENCES = 3
# Up to about this size a GPU takes a stack's step as fast as Python issues it, so its halves would be no faster.
GPU_STACK_PARAMETERS = 16_000_000

Members = list[Member]


@lru_cache(maxsize=4096)
def shape_key(recipe: Recipe) -> str:
    shared = {name: value for name, value in recipe.params.items() if name not in _PER_MEMBER}
    return repr((recipe.architecture.name, shared, [spec.key for spec in recipe.specs.values()]))


def _split(members: Members, parts: float) -> list[Members]:
    count = min(math.ceil(parts), len(members))
    return [members[start::count] for start in range(count)]


def _has_sequences(member: Member) -> bool:
    return has_sequences(member.run.recipe.specs)


def _stack_overhead(member: Member) -> int:
    """It is paid per step, so it weighs more in small batches of vectors."""
    posts = _LARGE_BATCH if _has_sequences(member) else min(member.run.recipe.params["batch_size"], _LARGE_BATCH)
    return _STACK_OVERHEAD * _LARGE_BATCH // max(posts, _SMALL_BATCH)


def make_gpu_stacks(members: Sequence[Member], parameters: Callable[[Recipe], int], limit: int) -> list[Members]:
    """Packs of one stack each, as few as fill a GPU, however many workers there are."""
    alike: dict[object, Members] = defaultdict(list)
    for member in members:
        alike[member.run.stream, shape_key(member.run.recipe)].append(member)
    room = min(limit, GPU_STACK_PARAMETERS)
    return [
        pack for stack in alike.values() for pack in _split(stack, len(stack) * parameters(stack[0].run.recipe) / room)
    ]


def make_packs(
    members: Sequence[Member], parameters: Callable[[Recipe], int], workers: int, limit: int
) -> list[Members]:
    """Packs of about `limit` parameters at most, cut so that `workers` end soonest; the costliest first."""

    def size(pack: Sequence[Member]) -> int:
        return sum(parameters(member.run.recipe) for member in pack)

    def cost(pack: Sequence[Member]) -> int:
        stacks = {shape_key(member.run.recipe): member for member in pack}
        return size(pack) + _PACK_OVERHEAD + sum(map(_stack_overhead, stacks.values())) + _MEMBER_OVERHEAD * len(pack)

    def duration(pack: Members) -> float:
        params = pack[0].run.recipe.params
        return cost(pack) * max(member.run.recipe.params["epochs"] for member in pack) / params["batch_size"] ** 0.5

    by_recipe: dict[object, Members] = defaultdict(list)
    for member in members:
        by_recipe[member.run.recipe.key, member.run.stream].append(member)

    settled: list[Members] = []
    on_one_seed: dict[object, dict[str, Members]] = defaultdict(lambda: defaultdict(list))
    on_many_seeds: list[Members] = []
    for seeds in by_recipe.values():
        if _has_sequences(seeds[0]) or (len(seeds) == 1 and not seeds[0].repeatable):
            for member in seeds:
                on_one_seed[member.run.stream, member.run.seed][shape_key(member.run.recipe)].append(member)
        elif seeds[0].repeatable:
            # Without regard to other recipes or to the number of workers, so that launching the recipe alone
            # repeats the same arithmetic to the last bit.
            settled += _split(seeds, max(_SEEDS_ALONE, len(seeds) / 2, size(seeds) / limit))
        else:
            on_many_seeds.append(seeds)
    groups = on_many_seeds + [
        [member for alike in sorted(by_shape.values(), key=lambda alike: size(alike[:1])) for member in alike]
        for by_shape in on_one_seed.values()
    ]

    def cut(shares: int) -> list[Members]:
        packs, share = list(settled), cost(members) / shares
        for group in groups:
            room = limit * (_ROOM_FOR_SEQUENCES if _has_sequences(group[0]) else 1)
            packs += _even_runs(group, max(math.ceil(size(group) / room), round(cost(group) / share)), cost)
        return sorted(packs, key=duration, reverse=True)

    def end(packs: list[Members]) -> float:
        return max(_loads(map(duration, packs), workers))

    return min((cut(workers * each) for each in (1, 2, 3, 4)), key=end)


def _loads(durations: Iterable[float], workers: int) -> list[float]:
    loads = [0.0] * workers
    for duration in durations:
        heapq.heapreplace(loads, loads[0] + duration)
    return loads


def _even_runs(members: Members, count: int, cost: Callable[[Members], int]) -> list[Members]:
    """At most `count` runs of neighbours, with the costliest as cheap as can be. Each cut parts one stack at most."""

    def filled_to(most: int) -> list[Members]:
        runs: list[Members] = []
        rest = members
        while rest and len(runs) <= count:
            length = max(1, bisect_right(range(1, len(rest) + 1), most, key=lambda end: cost(rest[:end])))
            runs.append(rest[:length])
            rest = rest[length:]
        return runs

    limits = range(0, cost(members) + _COST_STEP, _COST_STEP)
    return filled_to(limits[bisect_left(limits, True, key=lambda most: len(filled_to(most)) <= count)])
